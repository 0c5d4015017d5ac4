"""Changing a live run's weights, policies and mapping."""

import numpy as np
import pytest

from rondo import ConfigError, DQNConfig, MADDPGConfig, PolicySpec
from tests.envs.helpers import COMPUTES, pairs
from tests.support import (
    ALGORITHMS,
    DQN,
    MADDPG,
    PPO,
    changed_policies,
    gathered,
    learner_of,
    record_rows,
    train,
)
from tests.toy_envs import Counter, Life, ParallelGame, TurnGame, box
from tests.training.helpers import untimed

LIVES = dict.fromkeys("ab", Life(0, 5))


def game():
    return ParallelGame(LIVES)


def always(algo, policy_id, action):
    """Weights with which a policy plays one action."""
    weights = {name: 0 * array for name, array in algo.get_policy(policy_id).get_weights().items()}
    weights["policy_head.0.bias"][action] = 50
    return {policy_id: weights}


def played(algo, agent, evaluation=False):
    """The agent's actions in each env since the last call."""

    def take(env):
        moves, env.moves = env.moves, []
        return [action for mover, _, action in moves if mover == agent]

    return algo.foreach_env(take, evaluation=evaluation)


@pairs(recipe=ALGORITHMS, policy_id={"trained": "a", "frozen": "b"}, compute=COMPUTES)
def test_set_weights_reaches_sampling_evaluation_and_the_policy(build, recipe, compute, policy_id):
    settings = {"epsilon": 0} if recipe.name in ("DQN", "MADDPG") else {}
    algo = build(game, compute=compute, policies=["a", "b"], policies_to_train=["a"], **settings)
    for action in 2, 1:
        before, weights = algo.get_weights(), always(algo, policy_id, action)
        algo.set_weights(weights)
        np.testing.assert_equal(algo.get_weights(), before | weights)
        weights[policy_id]["policy_head.0.bias"][:] = 0  # The run has its own copy.
        assert algo.get_policy(policy_id).act([0, 0, 0]) == action
        algo.evaluate(1)
        algo.train()
        assert played(algo, policy_id) == [[action] * 12] * 2
        assert played(algo, policy_id, evaluation=True) == [[action] * 5]


@pytest.mark.parametrize("recipe", [DQN, MADDPG], ids=["DQN", "MADDPG"])
def test_set_weights_reaches_the_target_network(start, recipe):
    algo = start(recipe, game, policies=["a", "b"], lr=0, tau=0.01)
    weights, learner = always(algo, "b", 1), learner_of(algo, "b")
    before = algo.get_weights()
    algo.get_policy("b").set_weights(weights["b"])  # Of a copy.
    np.testing.assert_equal(algo.get_weights(), before)
    algo.set_weights(weights)
    algo.train()
    target = learner.target if recipe is DQN else learner.target_actors[1]
    layers = {name: w for name, w in weights["b"].items() if not name.startswith("normalisers.")}
    np.testing.assert_equal(target.get_state(), layers)


def test_changes_reach_runner_processes(start):
    settings = {"num_env_runners": 2, "num_envs_per_env_runner": 1, "steps": 10}
    algo = start(PPO, game, policies=["a", "b"], policies_to_train=["a"], **settings)
    algo.set_weights(always(algo, "b", 2))
    algo.train()
    assert played(algo, "b") == [[2] * 5] * 2

    algo.add_policy("bot", PolicySpec(act=lambda obs: 1), policy_mapping={"a": "a", "b": "bot"})
    train(algo, 2)
    assert played(algo, "b") == [[2] * 5 + [1] * 5] * 2  # The episode that had begun is b's.

    algo.remove_policy("b")
    eager = {"train_batch_size": 4, "num_steps_sampled_before_learning_starts": 0}
    for config in (
        DQNConfig().training(epsilon=0, **eager),
        MADDPGConfig().training(epsilon=0, **eager),
    ):
        algo.add_policy("b", PolicySpec(config=config), policy_mapping={"a": "a", "b": "b"})
        algo.set_weights(always(algo, "b", 0))
        train(algo, 4)
        assert algo.train()["learners"]["b"]["num_gradient_updates_lifetime"] > 0
        assert [moves[5:] for moves in played(algo, "b")] == [[0] * 20] * 2
        algo.remove_policy("b", policy_mapping={"a": "a", "b": "bot"})
        assert algo.train()["learners"].keys() == {"a"}
        assert played(algo, "b") == [[1] * 5] * 2


def test_agents_keep_their_policies_until_their_episodes_end(start):
    policies = {str(n): PolicySpec(act=lambda obs, n=n: n) for n in range(2)}
    algo = start(PPO, game, policies=policies, policy_mapping={"*": "0"}, steps=14)
    algo.train()
    algo.set_policy_mapping(policy_mapping_fn=lambda agent, episode: "1")
    algo.train()
    assert played(algo, "a") == [[0] * 10 + [1] * 4] * 2
    assert algo.evaluate(1)["env_runners"]["module_episode_returns"].keys() == {"1"}


@pytest.mark.parametrize("env", [Counter, game, TurnGame])
def test_adding_and_removing_an_idle_frozen_policy_alters_no_training(build, env):
    algo, twin = build(env), build(env)
    train(algo, 1), train(twin, 1)
    policy = algo.add_policy("spare", train=False)
    np.testing.assert_equal(policy.get_weights(), algo.get_weights()["spare"])
    assert untimed(algo.train()) == untimed(twin.train())
    algo.remove_policy("spare")
    assert untimed(algo.train()) == untimed(twin.train())
    np.testing.assert_equal(algo.get_weights(), twin.get_weights())


@pytest.mark.parametrize("trains", [True, False])
def test_an_added_policy_plays_and_learns_if_asked(build, trains):
    algo = build(game, policies=["a"])
    algo.train()
    algo.add_policy("new", train=trains, policy_mapping={"a": "a", "b": "new"})
    before, rows = algo.get_weights(), record_rows(algo)
    result = train(algo, 2)
    learnt = {"a", "new"} if trains else {"a"}
    assert changed_policies(before, algo.get_weights()) == result["learners"].keys() == learnt
    assert result["env_runners"]["module_episode_returns_mean"]["new"] == 16.25
    assert {row.obs[1] for row in rows["new"]} == ({1} if trains else set())
    assert {*rows["a"], *rows["new"]} <= set(gathered(algo, "ledger"))
    with algo.config.build() as rebuilt:
        rebuilt.set_state(algo.get_state())
        assert untimed(rebuilt.train()) == untimed(algo.train())


def test_a_policy_can_be_removed_while_it_plays(build):
    algo = build(game, policies=["a", "b"])
    algo.train()
    algo.remove_policy("b", policy_mapping={"*": "a"})
    rows = record_rows(algo)
    assert train(algo, 2)["learners"].keys() == algo.get_weights().keys() == {"a"}
    assert {row.obs[1] for row in rows["a"]} == {0, 1}
    assert set(rows["a"]) <= set(gathered(algo, "ledger"))
    assert algo.evaluate(1)["env_runners"]["module_episode_returns"] == {"a": [31.25]}


def spoilt(algo, value):
    weights = always(algo, "a", 0) | always(algo, "b", 0)
    weights["b"]["policy_head.0.bias"] = value
    return weights


def with_arm():
    env = ParallelGame({**LIVES, "arm": Life(0, 5)})
    env.action_spaces["arm"] = box(1)
    env.play = lambda actions, play=env.play: play(actions | {"arm": 0})
    return env


ALL_A = {"arm": "arm", "*": "a"}
MISTAKES = {
    "shape": (lambda algo: algo.set_weights(spoilt(algo, np.zeros(1))), r"'b'.*\(1,\).*\(3,\)"),
    "nan": (lambda algo: algo.set_weights(spoilt(algo, np.full(3, np.nan))), "'b'.*finite"),
    "text": (lambda algo: algo.set_weights(spoilt(algo, "x")), "'b'.*numeric"),
    "names": (lambda algo: algo.set_weights(always(algo, "a", 0) | {"b": {}}), "'b'.*lack"),
    "unknown": (lambda algo: algo.set_weights(always(algo, "a", 0) | {"bb": {}}), "'bb'.*mean"),
    "no-id": (lambda algo: algo.set_weights(algo.get_weights()["a"]), "not one of the policies"),
    "get-unknown": (lambda algo: algo.get_policy("bb"), "'bb'.*mean 'b'"),
    "get-which": (lambda algo: algo.get_policy(), "'a', 'b'"),
    "add-twice": (lambda algo: algo.add_policy("b"), "'b' exists"),
    "add-no-spaces": (lambda algo: algo.add_policy("c"), "'c'.*spaces_of"),
    "add-unfit": (
        lambda algo: algo.add_policy("c", PolicySpec(config=DQNConfig(), spaces_of="arm")),
        "'c'.*Discrete",
    ),
    "add-run-setting": (
        lambda algo: algo.add_policy("c", PolicySpec(config={"seed": 1}, spaces_of="a")),
        "'c'.*'seed'",
    ),
    "train-script": (
        lambda algo: algo.add_policy("c", PolicySpec(act="random", spaces_of="a"), train=True),
        "'c' is scripted",
    ),
    "remove-mapped": (lambda algo: algo.remove_policy("b"), "'b' is still mapped"),
    "remove-drawn": (
        lambda algo: algo.remove_policy("b", policy_mapping_fn=lambda agent, episode: agent),
        "'b' is still mapped",
    ),
    "remove-unknown": (lambda algo: algo.remove_policy("c", policy_mapping=ALL_A), "'c'"),
    "map-unknown": (lambda algo: algo.set_policy_mapping(ALL_A | {"*": "c"}), "'c'"),
    "map-unfit": (lambda algo: algo.set_policy_mapping({"*": "a"}), "share policy 'a'"),
    "map-nothing": (lambda algo: algo.set_policy_mapping(), "policy_mapping"),
}


def test_a_refused_change_names_the_policy_and_changes_nothing(build):
    policies = {"a": PolicySpec(), "b": PolicySpec(), "arm": PolicySpec(act="random")}
    algo, twin = (build(with_arm, policies=policies) for _ in range(2))
    train(algo, 1), train(twin, 1)
    for name, (mistake, message) in MISTAKES.items():
        with pytest.raises(ConfigError, match=message):
            mistake(algo)
        assert algo.config == twin.config, name
        assert untimed(algo.train()) == untimed(twin.train()), name
        np.testing.assert_equal(algo.get_weights(), twin.get_weights(), name)


def test_a_mapping_function_that_names_no_policy_is_refused_at_once(start):
    algo = start(PPO, game, policies=["a", "b"])
    with pytest.raises(ConfigError, match="'c'"):
        algo.set_policy_mapping(policy_mapping_fn=lambda agent, episode: "c")
    assert algo.train()["learners"].keys() == {"a", "b"}
