"""Evaluating one model under many env configs, without disturbing its training."""

import os

import numpy as np
import pytest

from rondo import ConfigError, PolicySpec
from rondo.connectors import MeanStdFilter
from tests.checkpoint.helpers import Dial, Trio, future, scrambled
from tests.support import PPO, gathered


def returns(algo, episodes=2, **arguments):
    return algo.evaluate(episodes, **arguments)["env_runners"]["episode_returns"]


def test_an_env_config_holds_for_one_call_and_training_never_notices(build):
    own = {"env_config": {"length": 4}, "env_to_module": [MeanStdFilter()]}
    algo, twin = build(Dial, **own), build(Dial, **own)
    algo.train(), twin.train()
    assert returns(algo, env_config={"pay": 3.0, "centre": 50}, explore=True) == [12.0] * 2
    for refused, words in ({"pay": -1}, "negative"), ({"size": 4}, "space"), ({"pya": 1}, "pya"):
        with pytest.raises(ConfigError, match=words):
            algo.evaluate(1, env_config=refused)
    assert returns(algo) == [4.0] * 2
    assert algo.config == twin.config
    np.testing.assert_equal(future(algo), future(twin))


def test_each_evaluation_has_the_latest_weights_and_statistics(build):
    own = {"env_config": {"bonus": 1.0, "length": 30, "centre": 9}, "lr": 0.01}
    algo, seen = build(Dial, env_to_module=[MeanStdFilter()], **own), []
    for _ in range(3):
        policy, env, total = algo.get_policy(), Dial(**own["env_config"]), 0
        obs, _ = env.reset(seed=5)
        for _ in range(30):
            obs, reward, *_ = env.step(policy.act(obs))
            total += reward
        assert returns(algo, 1, seed=5) == returns(algo, 1, seed=5, env_config={}) == [total]
        seen.append(total)
        algo.set_weights({"default_policy": scrambled(policy, len(seen)).get_weights()})
        algo.train()
    assert len(set(seen)) > 1


def test_what_foreach_env_changes_outlasts_a_visit_and_a_reconfigure(start):
    algo = start(PPO, Dial, env_config={"length": 2})
    algo.foreach_env(lambda env: setattr(env, "pay", 7.0), evaluation=True)
    assert returns(algo, env_config={"pay": 3.0}) == [6.0] * 2
    algo.reconfigure({"lr": 0.1})
    assert returns(algo) == [14.0] * 2


def test_periodic_evaluation_has_its_own_config(start):
    own = {"env_config": {"pay": 2.0}, "seed": 14}
    algo = start(PPO, Dial, evaluation_interval=2, evaluation_duration=3, evaluation_config=own)
    results = [algo.train() for _ in range(4)]
    scores = [r["evaluation"]["env_runners"]["episode_returns"] for r in results[1::2]]
    assert scores == [[2.0, 4.0, 6.0]] * 2
    assert not any("evaluation" in result for result in results[::2])
    assert gathered(algo, "seeds", evaluation=True) == [14, 15, 16] * 2
    assert algo.foreach_env(lambda env: env.pay) == [1.0] * 2
    assert returns(algo, env_config={"length": 5}) == [10.0] * 2


def test_evaluation_can_field_another_opponent(start):
    policies = {"main": PolicySpec(), "bot": PolicySpec(act=lambda obs: 2)}
    own = {"policy_mapping": {"b": "bot", "*": "main"}}
    algo = start(PPO, Trio, policies=policies, policy_mapping={"*": "main"}, evaluation_config=own)
    assert algo.evaluate(2)["env_runners"]["module_episode_returns"]["bot"] == [3.5, 3.5]
    assert "bot" not in algo.train()["env_runners"]["module_episode_returns_mean"]


def test_seven_episodes_from_two_runners_of_three_envs_and_a_sweep_in_the_same_processes(start):
    own = {"num_envs_per_env_runner": 3}
    algo = start(PPO, Dial, evaluation_num_env_runners=2, evaluation_config=own)
    processes = algo.foreach_env(lambda env: os.getpid(), evaluation=True)
    assert (len(processes), len(set(processes) - {os.getpid()})) == (6, 2)
    for pay in 1.0, 2.0, 3.0:
        assert returns(algo, 7, seed=0, env_config={"pay": pay}) == [pay * n for n in range(1, 8)]
        assert returns(algo, 7, seed=6) == [7, 1, 2, 3, 4, 5, 6]
    assert algo.foreach_env(lambda env: os.getpid(), evaluation=True) == processes
