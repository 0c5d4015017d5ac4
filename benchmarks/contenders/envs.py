"""The envs alone, in one process: random actions, a seed for each episode, and no learning."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

import gymnasium

from benchmarks.contenders import Iterate
from benchmarks.workloads import Workload

_STEPS_PER_ITERATION = 4000


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Iterate]:
    with ExitStack() as stack:
        envs = [
            stack.enter_context(gymnasium.make(workload.settings["env"]))
            for _ in range(workload.num_envs)
        ]
        episode_seeds = count(seed << 32)
        for env in envs:
            env.reset(seed=next(episode_seeds))
        # Drawn beforehand, since sampling an action costs about as much as stepping CartPole.
        space = envs[0].action_space
        space.seed(seed)
        actions = [space.sample() for _ in range(_STEPS_PER_ITERATION)]
        turns = [(envs[i % len(envs)], action) for i, action in enumerate(actions)]
        iterations = count(1)

        def iterate() -> int:
            for env, action in turns:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset(seed=next(episode_seeds))
            return next(iterations) * len(turns)

        yield iterate
