"""What `train`, `fit`, `evaluate` and the other methods of an Algorithm return."""

import json
import math

import numpy as np
import pytest

from rondo import ConfigError, RondoError
from tests.training.helpers import small, untimed


@pytest.mark.parametrize("compute", ["torch", "kernels"])
def test_a_result_is_plain_json_with_the_right_counts(compute):
    with small(compute=compute, lr=0.01).build() as algo:
        first, result = algo.train(), algo.train()
    assert repr(json.loads(json.dumps(result, allow_nan=False))) == repr(result)
    assert result["training_iteration"] == 2
    assert result["num_env_steps_sampled_lifetime"] == 80
    assert result["num_env_steps_trained_lifetime"] == 80
    assert result["time_total_s"] == first["time_total_s"] + result["time_this_iter_s"]
    assert min(result["timers"].values()) > 0
    assert result["fault_tolerance"] == {"num_healthy_workers": 0, "num_remote_worker_restarts": 0}
    assert "evaluation" not in result
    runners, learner = result["env_runners"], result["learners"]["default_policy"]
    assert (runners["num_episodes"], runners["num_episodes_lifetime"]) == (8, 16)
    assert (runners["episode_return_mean"], runners["episode_len_mean"]) == (10, 5)
    assert runners["module_episode_returns_mean"] == {"default_policy": 10}
    assert (learner["lr"], learner["num_gradient_updates_lifetime"]) == (0.01, 8)
    assert learner["compute"] == compute


def test_means_are_none_before_the_first_episode():
    with small(env_config={"length": 30}).build() as algo:
        first, second = algo.train()["env_runners"], algo.train()["env_runners"]
    assert (first["episode_return_mean"], first["episode_len_mean"]) == (None, None)
    assert (second["episode_return_mean"], second["episode_len_mean"]) == (60, 30)


def test_means_cover_the_latest_episodes():
    with small(metrics_num_episodes_for_smoothing=10).build() as algo:
        algo.train()
        algo.foreach_env(lambda env: setattr(env, "pay", 0.0))
        assert algo.train()["env_runners"]["episode_return_mean"] == 2  # Two old, eight new.


@pytest.mark.parametrize(
    ("settings", "steps", "updates"),
    [
        ({"num_envs_per_env_runner": 3}, 42, 4),
        ({"rollout_fragment_length": 3}, 40, 4),
        ({"min_sample_timesteps_per_iteration": 100}, 120, 12),
    ],
)
def test_the_length_of_an_iteration(settings, steps, updates):
    with small(**settings).build() as algo:
        result = algo.train()
    assert result["num_env_steps_sampled_lifetime"] == steps
    assert result["learners"]["default_policy"]["num_gradient_updates_lifetime"] == updates


def test_schedules_follow_the_lifetime_steps():
    with small(lr=[[0, 0.03], [120, 0]], entropy_coeff=[[0, 0], [80, 1]]).build() as algo:
        reports = [algo.train()["learners"]["default_policy"] for _ in range(3)]
        before = algo.get_weights()
        algo.train()
        np.testing.assert_equal(algo.get_weights(), before)
    assert [report["lr"] for report in reports] == pytest.approx([0.02, 0.01, 0])
    assert [report["curr_entropy_coeff"] for report in reports] == [0.5, 1, 1]


@pytest.mark.parametrize(
    ("limits", "reason", "iterations"),
    [
        ({"iterations": 3}, "iterations", 3),
        ({"iterations": 0}, "iterations", 0),
        ({"env_steps": 80, "iterations": 9}, "env_steps", 2),
        ({"env_steps": 81.0, "episode_return": 61}, "env_steps", 3),
        ({"episode_return": 60, "iterations": 9}, "episode_return", 2),
        ({"episode_return": -1, "iterations": 9}, "episode_return", 2),
        ({"seconds": 1e-9, "iterations": 9}, "seconds", 1),
    ],
)
def test_fit_stops_at_the_first_lifetime_limit(limits, reason, iterations, capsys):
    with small(env_config={"length": 30}).build() as algo:
        result = algo.fit(**limits, progress=False)
        assert (result["stop_reason"], result["training_iteration"]) == (reason, iterations)
        assert algo.fit(**limits, progress=False) == result
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("fit", "env_steps", -1),
        ("fit", "iterations", 1.5),
        ("fit", "episode_return", math.nan),
        ("fit", "seconds", "1"),
        ("evaluate", "episodes", 0),
        ("evaluate", "seed", -1),
        ("evaluate", "explore", "false"),
    ],
)
def test_bad_arguments(method, name, value):
    with small().build() as algo, pytest.raises(ConfigError, match=name):
        getattr(algo, method)(**{name: value})


def test_evaluate_plays_whole_seeded_episodes_on_envs_of_its_own():
    with small().build() as algo:
        algo.foreach_env(lambda env: setattr(env, "pay", 3.0), evaluation=True)
        scores = algo.evaluate(episodes=3, seed=7)["env_runners"]
        assert algo.foreach_env(lambda env: env.seeds, evaluation=True) == [[7, 8, 9]]
        assert algo.train()["env_runners"]["episode_return_mean"] == 10
    assert scores["episode_returns"] == [15, 15, 15]
    assert scores["module_episode_returns"] == {"default_policy": [15, 15, 15]}
    assert (scores["num_episodes"], scores["episode_return_mean"]) == (3, 15)


@pytest.mark.parametrize("explore", [False, True])
def test_evaluation_is_greedy_unless_asked_and_repeats_with_a_seed(explore):
    with small().build() as algo:
        algo.evaluate(6, seed=0, explore=explore)
        algo.evaluate(6, seed=0, explore=explore)
        (actions,) = algo.foreach_env(lambda env: env.actions, evaluation=True)
    first, second = np.reshape(actions, (2, 6, 5))
    np.testing.assert_equal(first, second)
    assert (len(np.unique(first, axis=0)) > 1) == explore


def test_periodic_evaluation_leaves_training_as_it_was():
    config = small("CartPole-v1")
    watched = config.copy().evaluation(evaluation_interval=2, evaluation_duration=3)
    with config.build() as plain, watched.build() as algo:
        for episodes in None, 3, None, 3:
            result = algo.train()
            scores = result.pop("evaluation", {}).get("env_runners", {})
            assert scores.get("num_episodes") == episodes
            assert untimed(result) == untimed(plain.train())


def test_weights_are_copies():
    with small().build() as algo:
        algo.get_weights(["default_policy"])["default_policy"]["value_head.0.bias"][:] = 5
        assert algo.get_weights()["default_policy"]["value_head.0.bias"] == 0
        with pytest.raises(ConfigError, match="'default_policy'"):
            algo.get_weights(["default"])


def test_stop_closes_every_env():
    with small().build() as algo:
        envs = algo.foreach_env(lambda env: env)
        assert [env.place for env in envs] == [(0, 0), (0, 1)]
        envs += algo.foreach_env(lambda env: env, evaluation=True)
    assert [env.closed for env in envs] == [True] * 3
    algo.stop()
    with pytest.raises(RondoError, match="stopped"):
        algo.train()
