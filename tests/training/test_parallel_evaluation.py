"""`evaluation_parallel_to_training`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rondo import Policy, PPOConfig


class Meeting(gymnasium.Env):
    """One step that pays its action. With a `folder`, it leaves its `name` there at each step and
    waits for the `other`'s, so that neither can finish unless both run at once."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-100, 100, (1,))

    def __init__(self, folder, name, other):
        self.mine, self.theirs = Path(folder, name), Path(folder, other)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.mine.touch()
        deadline = time.monotonic() + 50
        while not self.theirs.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        if (crash := self.mine.with_suffix(".crash")).exists():
            crash.unlink()
            os._exit(1)
        return np.ones(1, np.float32), float(action[0]), True, False, {}


def test_it_runs_beside_the_iteration_with_the_weights_from_before_it(tmp_path):
    config = PPOConfig().training(train_batch_size=32, lr=0.01).debugging(seed=0)
    config.environment(Meeting, env_config={"folder": str(tmp_path), "name": "a", "other": "b"})
    config.evaluation(
        evaluation_interval=1,
        evaluation_duration=3,
        evaluation_num_env_runners=1,
        evaluation_parallel_to_training=True,
        evaluation_config={"env_config": {"name": "b", "other": "a"}},
    )
    replaced = []
    config.callbacks(on_env_runners_recreated=lambda is_evaluation: replaced.append(is_evaluation))
    with config.build() as algo:
        for iteration in 1, 2:
            before = algo.get_policy().act([1.0])[0]
            result = algo.fit(iterations=iteration, out=tmp_path / "run", progress=False)
            scores = result["evaluation"]["env_runners"]["episode_returns"]
            assert scores == pytest.approx([before] * 3, abs=1e-3)
            assert algo.get_policy().act([1.0])[0] > before + 0.1
            (tmp_path / "b.crash").touch()  # Its replacement must get the earlier weights too.
        assert replaced == [True]
        best = tmp_path / "run/best"
        assert Policy.from_checkpoint(best).act([1.0])[0] == before
        latest = Policy.from_checkpoint(tmp_path / "run").act([1.0])[0]
        (tmp_path / "b.crash").unlink()
        assert algo.evaluate()["env_runners"]["episode_return_mean"] == pytest.approx(latest)

        def interrupt(threads):
            assert algo.foreach_env(lambda env: env.mine.name, evaluation=True) == ["b"]
            raise KeyboardInterrupt

        algo._engine.loop.iterate = interrupt
        with pytest.raises(KeyboardInterrupt):
            algo.train()
        algo.set_weights({"default_policy": Policy.from_checkpoint(best).get_weights()})
        assert algo.evaluate()["env_runners"]["episode_return_mean"] == pytest.approx(before)


def test_without_evaluation_processes_it_says_so_and_evaluates_afterwards(caplog):
    config = PPOConfig().environment("CartPole-v1").training(train_batch_size=32)
    with config.evaluation(
        evaluation_interval=1, evaluation_parallel_to_training=True
    ).build() as algo:
        assert algo.train()["evaluation"]["env_runners"]["num_episodes"] == 10
    assert "evaluation_num_env_runners of 1 or more" in caplog.text
