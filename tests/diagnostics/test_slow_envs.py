"""The diagnostic of slow envs, from given timers and on an env that sleeps."""

import itertools
from types import SimpleNamespace

import pytest

from rondo.diagnostics import slow_envs
from tests.diagnostics.helpers import config_of, diagnosed


@pytest.mark.parametrize(
    ("case", "sampling", "expected"),
    [
        ({}, [9, 9], [False, True]),
        ({}, [9, 0.1, 9], [False] * 3),  # A stall now and then.
        ({}, [0.5] * 4, [False] * 3 + [True]),
        ({"learning": 9}, [9, 9], [False] * 2),
        ({"cores": 1}, [9, 9], [False] * 2),
        ({"idle": 0}, [9, 9], [False] * 2),
        ({"idle": 0, "cpu_time": 0.1}, [9, 9], [False, True]),
        ({"settings": {"num_env_runners": 2}}, [9, 9], [False, True]),
        ({"settings": {"num_env_runners": 8}}, [9, 9], [False] * 2),
        ({"settings": {"num_env_runners": 2, "env_runner_backend": "ray"}}, [9, 9], [False] * 2),
    ],
)
def test_given_timers(monkeypatch, case, sampling, expected):
    cpu_times = itertools.count(0, case.get("cpu_time", 9))
    monkeypatch.setattr(slow_envs, "time", SimpleNamespace(process_time=cpu_times.__next__))
    monkeypatch.setattr(slow_envs, "usable_cores", lambda: case.get("cores", 8))
    monkeypatch.setattr(slow_envs, "idle_cores", lambda: case.get("idle", 6))
    settings = config_of(**case.get("settings", {})).settings
    clock, found = slow_envs.SamplingClock(), []
    for seconds in sampling:
        timers = {"env_runner_sampling_timer": seconds}
        timers["learner_update_timer"] = case.get("learning", 0.01)
        result = {
            "env_runners": {"num_env_steps_sampled": 1000, "sampling_path": "python"},
            "timers": timers,
        }
        found.append(bool(clock.check(result, settings)))
    assert found == expected


def test_an_env_that_sleeps(monkeypatch):
    monkeypatch.setattr(slow_envs, "usable_cores", lambda: 4)
    monkeypatch.setattr(slow_envs, "_SLOW_SECONDS", 0.1)
    short = {"min_sample_timesteps_per_iteration": 10, "silenced_diagnostics": []}
    idle = {"num_steps_sampled_before_learning_starts": 10**6, "rollout_fragment_length": 1}
    found = diagnosed(4, "DQN", dials={"delay": 0.02}, **short, **idle)
    assert "Sampling for policy 'default_policy'" in found["slow_envs"]
    assert "uses 1 of 4 cores. Raise num_env_runners, up to 4." in found["slow_envs"]
