"""`num_env_runners="auto"`. Timings are given, or come from an env that sleeps or moves a clock."""

import random
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from rondo import Algorithm, AlgorithmConfig, ConfigError, DQNConfig, EnvError
from rondo.callbacks import Hooks
from rondo.envs.making import make_batch
from rondo.training import auto_runners
from rondo.workers.inline import InlineWorkers
from tests.checkpoint.helpers import Dial
from tests.toy_envs import GAMES, vector_of
from tests.training.helpers import small


@pytest.fixture
def machine(monkeypatch):
    """`machine(seconds, cores)` says how long a step takes, once the env has really been played."""
    play = auto_runners.seconds_per_step

    def machine(seconds, cores=8):
        def seconds_per_step(envs):
            play(envs)
            return seconds

        monkeypatch.setattr(auto_runners, "seconds_per_step", seconds_per_step)
        monkeypatch.setattr(auto_runners, "usable_cores", lambda: cores)

    return machine


def chosen(config):
    config = config.env_runners(num_env_runners="auto")
    return auto_runners.with_runners_chosen(config, Hooks([], {})).num_env_runners


@pytest.mark.parametrize(
    ("seconds", "cores", "settings", "count", "reason"),
    [
        (2e-5, 8, {}, 0, "takes 0.02 ms, and processes pay from 0.1 ms"),
        (5e-4, 8, {"train_batch_size": 4096}, 8, "takes 0.5 ms, and this run has 8 cores"),
        (5e-4, 1, {}, 0, "one core"),
        (5e-4, 8, {"train_batch_size": 100}, 3, "a train_batch_size above 100"),
        (5e-4, 8, {"train_batch_size": 4}, 2, "a train_batch_size above 4"),
        (5e-4, 8, {"train_batch_size": 3}, 0, "would exceed train_batch_size=3"),
        (5e-4, 8, {"env": vector_of(Dial, AutoresetMode.NEXT_STEP)}, 0, "a vector env"),
        (5e-4, 8, {"env": lambda lock=threading.Lock(): Dial()}, 0, "cannot go to a process"),  # noqa: B008
    ],
)
def test_the_choice_and_its_reason(machine, caplog, seconds, cores, settings, count, reason):
    machine(seconds, cores)
    assert chosen(small(**{"env": Dial} | settings)) == count
    (line,) = caplog.messages
    assert f"chose {count}: " in line
    assert reason in line


@pytest.mark.parametrize(("seconds", "count"), [(5e-4, 0), (5e-3, 8)])
def test_replay_needs_a_slower_env(machine, seconds, count):
    machine(seconds)
    assert chosen(DQNConfig().environment(Dial)) == count


def test_an_env_that_only_waits_gets_runners(monkeypatch):
    class Waiting(Dial):
        def step(self, action):
            time.sleep(0.02)
            return super().step(action)

    monkeypatch.setattr(auto_runners, "usable_cores", lambda: 2)
    monkeypatch.setattr(auto_runners, "_TIMING_SECONDS", 0)
    assert chosen(small(Waiting)) == 2


class Clocked(Dial):
    """It moves its own clock, allows one action at a time, and starts slowly."""

    def __init__(self, step_seconds, reset_seconds=0.0, fails_at=None):
        super().__init__(length=10)
        self.step_seconds, self.reset_seconds, self.fails_at = step_seconds, reset_seconds, fails_at
        self.now, self.steps = 0.0, 0

    def action_masks(self):
        return np.arange(3) == self.steps % 3

    def reset(self, *, seed=None, options=None):
        self.now += self.reset_seconds if self.seeds else 99
        return super().reset(seed=seed)

    def step(self, action):
        if self.steps == self.fails_at:
            raise OSError("The simulator is gone.")
        self.now += self.step_seconds if self.steps and self.action_masks()[action] else 99
        self.steps += 1
        return super().step(action)


def timed(env):
    with closing(make_batch("env", lambda _: env, 1, True)) as envs:
        return auto_runners.seconds_per_step(envs, lambda: env.now)


@pytest.mark.parametrize(
    ("arguments", "seconds", "steps"),
    [
        ((1e-5,), 1e-5, 301),
        ((1e-5, 1e-3), 1.1e-4, 301),
        ((0.03,), 0.03, 15),
        ((5.0,), 5.0, 2),
        ((1e-3, 0.0, 7), 1e-3, 7),
    ],
)
def test_timing_is_brief_legal_and_counts_resets_but_not_the_start(arguments, seconds, steps):
    env = Clocked(*arguments)
    assert (timed(env), env.steps) == (pytest.approx(seconds), steps)


def test_an_env_that_cannot_take_two_steps_is_an_error():
    with pytest.raises(EnvError, match="simulator is gone"):
        timed(Clocked(1e-3, fails_at=1))


@pytest.mark.parametrize("api", GAMES)
def test_several_agents_are_timed_over_many_episodes(api):
    env = GAMES[api]()  # It refuses any but the actions of those whose move it is.
    env.now = 0.0
    timed(env)
    assert len(env.seeds) == 1 + 301 // 5


def test_the_spare_env_is_closed_and_the_run_is_that_of_the_number(machine):
    made = []

    class Drawing(Dial):
        def __init__(self):
            super().__init__()
            self.closed = False
            made.append(self)

        def look(self):
            return np.float32([random.random(), np.random.random(), torch.rand(()).item()])

        def close(self):
            self.closed = True

    machine(1e-5)
    weights = []
    for count in "auto", 0:
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(0)
        with small(Drawing, num_env_runners=count).build() as algo:
            assert made[0].closed
            algo.train()
            weights.append(algo.get_weights())
    np.testing.assert_equal(*weights)


def test_the_number_is_recorded_resumed_and_chosen_again_on_request(machine, tmp_path, monkeypatch):
    monkeypatch.setattr("rondo.sampling.starting.workers_for", lambda *_: InlineWorkers())
    machine(1e-3, cores=2)
    (tmp_path / "a.yaml").write_text("num_env_runners: auto")
    config = AlgorithmConfig.from_yaml(tmp_path / "a.yaml", small(Dial).given())
    with config.build() as algo:
        result = algo.fit(iterations=1, out=tmp_path / "run", progress=False)
        assert result["fault_tolerance"]["num_healthy_workers"] == 2
        assert config.num_env_runners == "auto"
        assert AlgorithmConfig.from_yaml(tmp_path / "run" / "config.yaml").num_env_runners == 2
        assert AlgorithmConfig.from_checkpoint(tmp_path / "run").num_env_runners == 2
        assert algo.reconfigure({"num_env_runners": "auto"}) == {}
        machine(1e-5)
        assert algo.reconfigure({"num_env_runners": "auto"}) == {"num_env_runners": (2, 0)}
    with Algorithm.from_checkpoint(tmp_path / "run", {"num_env_runners": "auto"}) as algo:
        assert algo.train()["changes"] == {"num_env_runners": [2, 0]}


def test_ray_and_other_words_are_refused():
    with pytest.raises(ConfigError, match="share of a Ray cluster"):
        small(num_env_runners="auto", env_runner_backend="ray").build()
    for wrong in "all", -1, 1.5:
        with pytest.raises(ConfigError, match=r"num_env_runners.*whole number"):
            small(num_env_runners=wrong)
