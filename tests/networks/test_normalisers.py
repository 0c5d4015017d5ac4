"""Normalised observations and rewards: known statistics, and learning that ignores units."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from rondo import Algorithm, AlgorithmConfig, ConfigError, Policy
from rondo.connectors import MeanStdFilter, ScaleRewards
from rondo.networks.normalisers import ObservationNormaliser, RewardNormaliser
from tests.algorithms.task import Task, score, tiny
from tests.checkpoint.helpers import Dial, plays, points, scrambled
from tests.fixtures.make_format_1 import FOLDER
from tests.support import DQN, PPO, train, value_of

ON_BOTH_PATHS = [("PPO", "discrete"), ("DQN", "discrete"), ("SAC", "box"), ("TD3", "box")]
ON_TORCH = [(name, "discrete") for name in ("A2C", "A3C", "IMPALA", "MAPPO", "MADDPG", "SAC")]


def in_units(kind, factor=1.0, offset=0.0, reward_factor=1.0):
    def make(config):
        space = spaces.Box(-np.inf, np.inf, (3,))
        env = gymnasium.wrappers.TransformObservation(
            Task(kind), lambda obs: obs * factor + offset, space
        )
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * reward_factor)

    return make


def test_features_are_standardised_but_flags_and_constants_are_not():
    draw = np.random.default_rng(0)
    rows = np.stack([draw.normal(5e3, 40, 300), draw.random(300) < 0.02, np.full(300, 7.0)], 1)
    rows = rows.astype(np.float32)
    normaliser = ObservationNormaliser(spaces.Box(-np.inf, np.inf, (3,)))
    for part in np.split(rows, [1, 120]):
        normaliser.update(part)
    seen = normaliser.standardise(torch.from_numpy(rows)).numpy()
    first = rows[:, 0].astype(float)
    np.testing.assert_allclose(seen[:, 0], (first - first.mean()) / first.std(), atol=1e-4)
    np.testing.assert_array_equal(seen[:, 1:], np.stack([rows[:, 1], np.zeros(300)], 1))
    assert normaliser.standardise(torch.tensor([[1e9, 0, 7]]))[0, 0] == 10


def test_the_reward_scale_is_the_root_mean_square_of_those_that_are_not_zero():
    normaliser = RewardNormaliser(is_on=True)
    normaliser.update(np.zeros(5))
    assert normaliser.scale == 1
    normaliser.update(np.array([0, 1.0, 0, -7.0]))
    assert normaliser.scale == 5


def test_dqns_scale_leans_toward_rare_large_rewards():
    with DQN.config(Dial).build() as algo:
        normaliser = algo.get_policy().network.reward_normaliser
    normaliser.update(np.array([1e-3] * 15 + [-6.0]))
    assert normaliser.scale == pytest.approx(3)


@pytest.mark.parametrize(
    ("name", "kind", "compute"),
    [(*case, compute) for case in ON_BOTH_PATHS for compute in ("torch", "kernels")]
    + [(*case, "torch") for case in ON_TORCH],
)
def test_the_units_of_rewards_do_not_change_the_weights(name, kind, compute):
    def weights(factor):
        with tiny(name, in_units(kind, reward_factor=factor), compute=compute).build() as algo:
            train(algo, 2)
            return algo.get_weights()["default_policy"]

    plain, scaled = weights(1.0), weights(2.0**14)
    for key in (key for key in plain if not key.startswith("normalisers.rewards")):
        np.testing.assert_allclose(scaled[key], plain[key], atol=2e-5, err_msg=key)


@pytest.mark.parametrize("recipe", [PPO, DQN], ids=lambda recipe: recipe.name)
@pytest.mark.parametrize("units", [(1e3, 1e4, 1e4), (1e-3, 0.0, 1e-4)], ids=["large", "small"])
def test_it_learns_in_any_units(recipe, units):
    config = recipe.config(in_units("discrete", *units), steps=256, eager=True, gamma=0.5)
    with config.build() as algo:
        train(algo, 12)
        assert score(algo) / units[2] > 0.95


def test_values_stay_in_the_envs_units(recipe):
    config = recipe.config(Dial, steps=256, eager=True, env_config={"pay": 3000.0, "length": 1})
    with config.training(lr=[[0, 0.03], [2500, 1e-3]]).build() as algo:
        result = train(algo, 12)
        assert result["env_runners"]["episode_return_mean"] == 3000
        assert value_of(algo, [0, 0, 0]) == pytest.approx(3000, rel=0.15)


@pytest.mark.parametrize(
    ("settings", "normalised"),
    [
        ({}, {"observations", "rewards"}),
        ({"env_to_module": [MeanStdFilter()]}, {"rewards"}),
        ({"learner": [ScaleRewards()]}, {"observations"}),
        ({"normalize_observations": False, "normalize_rewards": False}, set()),
        (
            {"env_to_module": [MeanStdFilter()], "normalize_observations": True},
            {"observations", "rewards"},
        ),
    ],
)
def test_auto_stands_aside_for_a_users_own_scaling(settings, normalised):
    with PPO.config(Dial, **settings).build() as algo:
        assert algo.get_policy().normaliser_state().keys() == normalised


def test_the_statistics_travel_with_the_policy(tmp_path):
    seen = points(centre=500.0)
    with PPO.config(Dial, env_config={"centre": 500.0}).build() as algo:
        algo.train()
        policy = scrambled(algo.get_policy())
    expected = plays(policy, seen)
    assert len(set(expected)) == 3  # Without the statistics, every unit would saturate.
    assert plays(Policy.from_checkpoint(policy.save(tmp_path / "policy")), seen) == expected
    policy.export_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(["action"], {"obs": seen})[0].tolist() == expected


def test_evaluation_counts_nothing():
    with PPO.config(Dial).build() as algo:
        algo.train()
        before = algo.get_policy().normaliser_state()
        algo.evaluate(episodes=3, env_config={"centre": 50.0})
        np.testing.assert_equal(algo.get_policy().normaliser_state(), before)


def test_weights_that_were_trained_without_them_turn_them_off(tmp_path):
    off = {"normalize_observations": False, "normalize_rewards": False}
    with PPO.config(Dial, **off).build() as old, PPO.config(Dial).build() as new:
        old.train()
        new.restore(old.save(tmp_path))
        old.train(), new.train()
        np.testing.assert_equal(new.get_weights(), old.get_weights())


def test_what_the_first_release_stored_has_them_off():
    assert not Policy.from_checkpoint(FOLDER / "policy").normaliser_state()
    config = AlgorithmConfig.from_yaml(next(FOLDER.parent.glob("unmarked-run/**/config.yaml")))
    assert (config.normalize_observations, config.normalize_rewards) == (False, False)
    assert (config.lambda_, config.model_config["initial_std"]) == (0.98, 1)


def test_they_cannot_be_switched_on_a_trained_run(tmp_path):
    with PPO.config(Dial).build() as algo:
        algo.train()
        algo.save(tmp_path)
    with pytest.raises(ConfigError, match="normalize_observations"):
        Algorithm.from_checkpoint(tmp_path, overrides={"normalize_observations": False})
