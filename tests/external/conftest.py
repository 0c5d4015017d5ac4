import threading
from contextlib import ExitStack

import pytest
from gymnasium import spaces

from rondo import ExternalEnv
from rondo.client import PolicyClient
from tests.support import record_rows

NUMBER, CHOICE = spaces.Box(-1000, 1000, (1,)), spaces.Discrete(2)


def external(observations=NUMBER, actions=CHOICE, port=0, **options):
    return ExternalEnv(observations, actions, port, **{"max_open_episodes": 8, **options})


class Trainer:
    """A run that trains while some functions act as its simulators, each in a thread."""

    def __init__(self, algo):
        self.algo, self.rows = algo, record_rows(algo)
        self.urls = algo.foreach_env(lambda env: env.url)
        self.url, self.client = self.urls[0], PolicyClient(self.urls[0], timeout=60)

    def during(self, *simulators):
        """Train until all have returned, and give each iteration's result."""
        errors, results, loop = [], [], self.algo._engine.loop

        def guarded(simulator):
            try:
                simulator()
            except BaseException as error:
                errors.append(error)

        threads = [threading.Thread(target=guarded, args=[s], daemon=True) for s in simulators]
        for thread in threads:
            thread.start()
        loop.gives_up = lambda seconds: not any(thread.is_alive() for thread in threads)
        while not loop.gives_up(0):
            results.append(self.algo.train())
        results.append(self.algo.train())  # It takes in the last requests.
        loop.gives_up = None
        if errors:
            raise errors[0]
        return results


@pytest.fixture
def trainer():
    """`trainer(recipe, env, **flat_settings)` gives a `Trainer`, stopped after the test."""
    with ExitStack() as running:

        def trainer(recipe, env=None, steps=1, **settings):
            config = recipe.config(env or external(), steps=steps, num_envs_per_env_runner=1)
            return Trainer(running.enter_context(config.update_from_dict(settings).build()))

        yield trainer
