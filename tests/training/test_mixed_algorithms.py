"""Several algorithms, and frozen and scripted policies, in one game."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError, DQNConfig, MADDPGConfig, MAPPOConfig, PolicySpec, PPOConfig
from tests.envs.helpers import pairs
from tests.envs.test_probes import Masked
from tests.envs.test_spaces import SPACES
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
from tests.toy_envs import AnySpaces, Life, ParallelGame, Riddles

REPLAY = {"lr": 0.02, "train_batch_size": 32, "num_steps_sampled_before_learning_starts": 64}
CAST = {
    "ppo": PolicySpec(config=PPOConfig().training(lr=0.03, train_batch_size=128, num_epochs=4)),
    "mappo": PolicySpec(config=MAPPOConfig().training(lr=0.03, train_batch_size=64, num_epochs=2)),
    "dqn": PolicySpec(config=DQNConfig().training(training_intensity=2, **REPLAY)),
    "maddpg": PolicySpec(
        config=MADDPGConfig().training(
            training_intensity=3, **REPLAY | {"lr": 0.003}, critic_lr=0.02, critic_agents=["bot"]
        )
    ),
    "bot": PolicySpec(act=lambda obs: int(obs.argmax())),
}


def test_each_learner_learns_at_its_own_cadence_in_one_game(start):
    algo = start(PPO, lambda: Riddles(CAST), policies=CAST, num_envs_per_env_runner=16)
    before = algo.evaluate(30, seed=1000)["env_runners"]["module_episode_returns_mean"]
    assert before.pop("bot") == 1 > max(before.values())
    result = train(algo, 8)
    assert result["num_env_steps_sampled_lifetime"] == 1024
    updates = {
        p: report["num_gradient_updates_lifetime"] for p, report in result["learners"].items()
    }
    assert updates == {"ppo": 8 * 4, "mappo": 16 * 2, "dqn": 60, "maddpg": 90}
    after = algo.evaluate(30, seed=1000)["env_runners"]["module_episode_returns_mean"]
    assert after == dict.fromkeys(CAST, 1)


def test_learners_with_other_cadences_lose_no_row(start):
    lives = dict(
        zip(
            CAST,
            [Life(0, 5), Life(1, 7, True), Life(0, 3, True), Life(2, 6), Life(0, 7)],
            strict=True,
        )
    )
    algo = start(PPO, lambda: ParallelGame(lives), policies=CAST)
    rows = record_rows(algo)
    train(algo, 3)
    ledger = gathered(algo, "ledger")
    for number, policy_id in enumerate(list(CAST)[:4]):
        mine = {row for row in ledger if row.obs[1] == number}
        assert len(set(rows[policy_id])) == len(rows[policy_id])
        assert set(rows[policy_id]) <= mine
        assert len(mine) - len(rows[policy_id]) <= (12 if policy_id == "maddpg" else 0)


def test_a_team_learns_against_pretrained_frozen_dqn_policies(start):
    teacher = start(DQN, Riddles, eager=True, steps=64)
    train(teacher, 5)
    weights = teacher.get_weights()["default_policy"]
    frozen = PolicySpec(config=DQNConfig().rl_module(model_config={"fcnet_hiddens": [16]}))
    algo = start(
        MADDPG,
        lambda: Riddles(["red_0", "red_1", "blue_0", "blue_1"]),
        eager=True,
        steps=64,
        lr=0.01,
        policies={"red": PolicySpec(), "blue": frozen},
        policy_mapping={"red_*": "red", "blue_*": "blue"},
        policies_to_train=["red"],
        callbacks_on_algorithm_init=lambda algorithm: algorithm.set_weights({"blue": weights}),
    )
    assert algo.train()["env_runners"]["module_episode_returns_mean"]["blue"] == 2
    assert train(algo, 10)["learners"].keys() == {"red"}
    scores = algo.evaluate(20)["env_runners"]["module_episode_returns_mean"]
    assert scores == {"red": 2, "blue": 2}
    np.testing.assert_equal(algo.get_weights()["blue"], weights)
    assert learner_of(algo, "blue") is None
    assert learner_of(algo, "red").data_spec.central.members == (0, 1)


@pytest.mark.only("MAPPO", "MADDPG")
def test_a_central_critic_reads_another_agents_nested_observations(build):
    def loss_if_it_sees(seed):
        space = copy.deepcopy(SPACES["nested"])
        space.seed(seed)
        sight = space.sample()

        class Odd(Riddles):
            def __init__(self):
                super().__init__()
                self.observation_spaces["b"] = self.action_spaces["b"] = space

            def view(self, agent):
                return sight if agent == "b" and self.cue("a") else usual[agent]

            def play(self, actions):
                self.t = 1
                return dict.fromkeys("ab", 1.0), dict.fromkeys("ab", True), {}

        policies = {"a": PolicySpec(), "b": PolicySpec(act=lambda obs: usual["b"])}
        algo = build(Odd, policies=policies, critic_agents=["b"])
        return algo.train()["learners"]["a"]["total_loss"]

    seeded = copy.deepcopy(SPACES["nested"])
    seeded.seed(0)
    usual = {"a": np.ones(3, np.float32), "b": seeded.sample()}
    assert loss_if_it_sees(1) == loss_if_it_sees(1) != loss_if_it_sees(2)


def test_a_dict_changes_the_runs_settings_for_one_policy(build):
    algo = build(ParallelGame, policies={"a": PolicySpec(), "b": PolicySpec(config={"lr": 0})})
    before = algo.get_weights()
    assert algo.train()["learners"]["b"]["lr"] == 0
    assert changed_policies(before, algo.get_weights()) == {"a"}


@pytest.mark.parametrize("name", ["discrete-from-5", "box-uint8", "nested"])
def test_a_script_sees_raw_observations_and_is_obeyed(start, name):
    space = SPACES[name]
    policies = {"echo": PolicySpec(act=lambda obs: obs)}
    algo = start(PPO, lambda: AnySpaces(space, space), policies=policies)
    assert algo.train()["learners"] == {}
    assert len(gathered(algo, "actions")) == 24
    np.testing.assert_equal(gathered(algo, "actions"), gathered(algo, "acted_on"))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda obs: 3, "must act in"),
        (lambda obs: 0.5, "must act in"),
        (lambda obs: None, "must act in"),
        (lambda obs: [0, 1], "must act in"),
        (lambda obs: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_script_is_named(start, script, message):
    algo = start(PPO, ParallelGame, policies={"a": PolicySpec(), "b": PolicySpec(act=script)})
    with pytest.raises(ConfigError, match=f"'b'.*{message}"):
        algo.train()


@pytest.mark.parametrize("name", SPACES)
def test_random_play_covers_any_space(start, name):
    space, policies = SPACES[name], {"p": PolicySpec(act="random")}
    algo = start(PPO, lambda: AnySpaces(action_space=space), policies=policies, steps=48)
    algo.train()
    flat = np.array([spaces.flatten(space, action) for action in gathered(algo, "actions")], float)
    bounds = spaces.flatten_space(space)
    assert np.isfinite(flat).all()
    if name != "discrete-of-one":
        assert ((np.ptp(flat, axis=0) > 0) == (bounds.low < bounds.high)).all()


@pytest.mark.parametrize("where", ["action_mask", "info"])
def test_random_play_is_uniform_over_the_legal_moves(start, where):
    algo = start(PPO, lambda: Masked(where), policies={"p": PolicySpec(act="random")}, steps=60)
    algo.train()
    algo.evaluate(3)
    actor, mask = algo.get_policy().actor(seed=0), np.int8([0, 1, 0, 1])
    moves = [actor.act({where: mask}, info={"action_mask": mask}) for _ in range(400)]
    assert np.bincount(moves) / 400 == pytest.approx([0, 0, 0.5, 0, 0.5], abs=0.07)


@pairs(recipe=ALGORITHMS, where=["action_mask", "info"], explore=[False, True])
def test_a_policy_taken_from_a_run_respects_masks(build, where, explore):
    policy = build(lambda: Masked(where)).get_policy()
    for legal, mask in enumerate(np.eye(4, dtype=np.int8), start=1):
        info = {"action_mask": mask} if where == "info" else None
        assert policy.act({where: mask}, info=info, explore=explore) == legal


@pytest.mark.only("PPO", "MAPPO")
def test_entropy_and_probabilities_count_legal_moves_only(build, compute):
    report = build(lambda: Masked("info"), compute=compute).train()["learners"]["default_policy"]
    assert report["entropy"] == pytest.approx(np.log(2), abs=1e-3)
    assert (report["mean_kl_loss"], report["policy_loss"]) == pytest.approx((0, 0), abs=1e-5)
