"""Overrides, an extracted config and `reconfigure` change a run alike, wholly or not at all."""

from contextlib import ExitStack

import numpy as np
import pytest

from rondo import UNSET, Algorithm, AlgorithmConfig, ConfigError, PolicySpec
from rondo.connectors import MeanStdFilter
from tests.checkpoint.helpers import Dial, Trio, future, saved_run
from tests.support import DQN, PPO, changed_policies, gathered, learner_of, record_rows, train


@pytest.fixture(params=["overrides", "extracted", "live"])
def change(request, tmp_path):
    """`change(algo, changes)` gives the changed run."""

    def change(algo, changes):
        if request.param == "live":
            algo.reconfigure(changes)
            return algo
        path = algo.save(tmp_path / "before")
        if request.param == "overrides":
            return running.enter_context(Algorithm.from_checkpoint(path, overrides=changes))
        config = AlgorithmConfig.from_checkpoint(path).update_from_dict(changes)
        running.enter_context(built := config.build()).restore(path)
        return built

    with ExitStack() as running:
        yield change


def test_with_a_rate_of_zero_no_weight_moves(build, change, compute):
    algo = build(Dial, lr=0.01, compute=compute)
    updates = algo.train()["learners"]["default_policy"]["num_gradient_updates_lifetime"]
    before, algo = algo.get_weights(), change(algo, {"lr": 0})
    result = algo.train()
    own = result["learners"]["default_policy"]
    assert (own["lr"], algo.config.lr, result["training_iteration"]) == (0, 0, 2)
    assert own["num_gradient_updates_lifetime"] > updates
    assert result["changes"] == {"lr": [0.01, 0]}
    np.testing.assert_equal(algo.get_weights(), before)
    assert "changes" not in algo.train()


def test_a_change_and_its_undoing_leave_no_trace(build, change):
    algo, twin = build(Trio, gamma=0.9), build(Trio, gamma=0.9)
    algo.train(), twin.train()
    algo = change(change(algo, {"gamma": 0.5, "grad_clip": 0.01}), twin.config.to_dict())
    np.testing.assert_equal(future(algo)[1], future(twin)[1])


def test_every_env_gets_a_new_env_config(build, change):
    algo = build(Dial, env_config={"pay": 1.0, "length": 5, "extra": 1})
    algo.train(), algo.evaluate(1)
    algo = change(algo, {"env_config": {"pay": 3.0, "extra": UNSET}})
    assert algo.config.env_config == {"pay": 3.0, "length": 5}
    algo.train()
    assert algo.foreach_env(lambda env: (env.pay, env.extra)) == [(3.0, None)] * 2
    assert algo.evaluate(2)["env_runners"]["episode_returns"] == [15.0, 15.0]


def test_no_episode_mixes_two_env_configs(start):
    returns = []
    note = {"callbacks_on_episode_end": lambda episode: returns.append(episode.get_return())}
    algo = start(PPO, Dial, env_config={"length": 5}, **note)
    algo.train()
    assert algo.reconfigure({"env_config.pay": 3.0}) == {"env_config.pay": (UNSET, 3.0)}
    assert algo.reconfigure({"env_config.pay": 3.0}) == {}
    algo.train()
    assert returns == [5.0] * 6 + [15.0] * 2


def test_another_layout_keeps_what_was_learnt_and_repeats_no_seed(build, change):
    algo = build(Dial, env_to_module=[MeanStdFilter()])
    algo.train()
    before, seeds = algo.get_weights(), gathered(algo, "seeds")
    algo = change(algo, {"num_envs_per_env_runner": 3})
    np.testing.assert_equal(algo.get_weights(), before)
    result = algo.train()
    assert result["num_env_steps_sampled_lifetime"] == 48
    assert result["learners"]["default_policy"]["num_gradient_updates_lifetime"] == 2
    assert algo.foreach_env(lambda env: bool(env.seeds)) == [True] * 3
    assert not set(seeds) & set(gathered(algo, "seeds"))


def test_the_mapping_and_who_trains(build, change):
    own = {"policy_mapping": {"a": "x", "*": "y"}, "policies_to_train": ["x"]}
    algo = build(Trio, policies=["x", "y"], **own)
    algo.train()
    before = algo.get_weights()
    changes = {"policy_mapping": {"a": "y", "*": "x"}, "policies_to_train": ["y"]}
    algo = change(algo, changes)
    np.testing.assert_equal(algo.get_weights(), before)
    algo.train()
    rows = record_rows(algo)
    assert list(train(algo, 2)["learners"]) == ["y"]
    assert {row.obs[1] for row in rows["y"]} == {0}
    assert changed_policies(before, algo.get_weights()) == {"y"}


def test_evaluation_settings_and_a_smaller_replay(start, change):
    algo = start(DQN, Dial)
    algo.train()
    evaluation = {"evaluation_interval": 1, "evaluation_duration": 2}
    evaluation["evaluation_config"] = {"env_config": {"length": 9}}
    algo = change(algo, {"replay_buffer_config.capacity": 16, **evaluation})
    assert len(learner_of(algo).feed.replay) == 16
    assert algo.train()["evaluation"]["env_runners"]["episode_returns"] == [9.0, 9.0]


REFUSED = [
    ({"model_config.fcnet_hiddens": [9]}, "fcnet_hiddens"),
    ({"model_config.fcnet_activation": "elu"}, "fcnet_activation"),
    ({"env_to_module": [MeanStdFilter()]}, "env_to_module"),
    ({"env_config.size": 4}, "observation space"),
    ({"env_config.actions": 4}, "action space"),
    ({"env_config.pay": -1}, "pay cannot be negative"),
    ({"env_config.pya": 2}, "pya"),
    ({"env_config.pay": 2, "evaluation_config": {"env_config": {"size": 4}}}, "observation space"),
    ({"env_config.pay": 2, "policies_to_train": ["nobody"]}, "nobody"),
    ({"num_envs_per_env_runner": 3, "evaluation_config": {"lr": 1}}, "evaluation_config"),
    ({"gamma": 2}, "gamma"),
    ({"gama": 0.5}, "gamma"),
]


def test_each_refusal_changes_nothing(build, change):
    algo, twin = build(Dial), build(Dial)
    algo.train(), twin.train()
    other = "DQN" if algo.config.algorithm == "PPO" else "PPO"
    for changes, words in [*REFUSED, ({"algorithm": other}, other + "|algorithm")]:
        with pytest.raises(ConfigError, match=words):
            change(algo, {"lr": 0.5, **changes})
        assert algo.config == twin.config
    np.testing.assert_equal(future(algo), future(twin))


@pytest.mark.parametrize(
    "theirs",
    [
        {"recipe": DQN},
        {"env_config": {"size": 4}},
        {"model_config.fcnet_hiddens": [9]},
        {"policies": ["other"], "policy_mapping": {"*": "other"}},
    ],
)
def test_a_refused_restore_changes_nothing(start, tmp_path, theirs):
    algo, twin = start(PPO, Dial), start(PPO, Dial)
    algo.train(), twin.train()
    with pytest.raises(ConfigError):
        algo.restore(saved_run(tmp_path, **theirs))
    np.testing.assert_equal(future(algo), future(twin))


def test_restore_says_what_changed(start, tmp_path, caplog):
    path = saved_run(tmp_path, lr=0.1, env_config={"pay": 1.0, "extra": {"trusted": 1}})
    algo = start(PPO, Dial, lr=0.2, env_config={"pay": 2.0, "extra": {"trusted": 2}})
    assert algo.restore(path) == {
        "lr": (0.1, 0.2),
        "env_config.pay": (1.0, 2.0),
        "env_config.extra": ({"trusted": 1}, {"trusted": 2}),
    }
    assert "lr from 0.1 to 0.2" in caplog.text


def test_one_policys_own_rate(start, change):
    policies = {"x": PolicySpec(config={"lr": 0.1}), "y": PolicySpec()}
    algo = start(PPO, Trio, policies=policies, policy_mapping={"a": "x", "*": "y"})
    algo.train()
    before, algo = algo.get_weights(), change(algo, {"policies.x.config.lr": 0})
    assert algo.train()["learners"]["x"]["lr"] == 0
    assert changed_policies(before, algo.get_weights()) == {"y"}
