"""Each diagnostic on an env that causes it, and its silence on the nearest one that does not."""

from typing import get_args

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

from rondo.config.settings import DiagnosticCode
from rondo.connectors import ClipRewards, MeanStdFilter
from rondo.diagnostics.checks import CHECKS
from tests.diagnostics.helpers import OFF, Dials, config_of, diagnosed, listed
from tests.toy_envs import Life, ParallelGame


def test_every_check_can_be_silenced():
    codes = {check.__name__ for check in CHECKS} | {"no_episode_ended", "slow_envs"}
    assert codes == set(get_args(DiagnosticCode))


@pytest.mark.parametrize(
    ("algorithm", "units", "shown"),
    [("PPO", 1e3, "1e+03"), ("DQN", 1e-3, "0.001"), ("A3C", 200, "200")],
)
def test_badly_scaled_observations_and_rewards(algorithm, units, shown):
    dials = {"units": units, "pay": units}
    found = diagnosed(1, algorithm, dials=dials, **OFF)
    assert list(found) == ["observation_scale", "reward_scale"]
    assert f"about {shown} in size" in found["observation_scale"]
    assert "normalize_observations=True" in found["observation_scale"]
    assert "normalize_rewards=True" in found["reward_scale"]
    assert all(message.startswith("Policy 'default_policy' ") for message in found.values())
    assert not diagnosed(1, algorithm, dials=dials)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_users_own_scaling_counts(algorithm):
    own = {"env_to_module": [MeanStdFilter()], "learner": [ClipRewards()]}
    assert not diagnosed(2, algorithm, dials={"units": 1e3, "pay": 1e3}, **own, **OFF)


class Encoder(nn.Module):
    def __init__(self, observation_space, model_config):
        super().__init__()
        self.layer, self.output_size = nn.Linear(2, 4), 4

    def forward(self, obs):
        return self.layer(obs).tanh()


def test_observations_are_checked_where_auto_stands_aside():
    found = diagnosed(1, "A2C", dials={"units": 1e3, "pay": 1e3}, encoder=Encoder)
    assert list(found) == ["observation_scale"]


@pytest.mark.parametrize(
    ("space", "codes"),
    [
        (spaces.Discrete(300, start=1000), []),
        (spaces.Box(0, 255, (5, 5, 1), np.uint8), []),
        (spaces.Dict(stock=spaces.Box(0, 9999, (2,), np.int64)), ["observation_scale"]),
    ],
)
def test_ids_and_pixels_are_not_quantities(space, codes):
    space.seed(0)
    obs = space.sample()

    def make():
        return gymnasium.wrappers.TransformObservation(Dials(), lambda _: obs, space)

    assert list(diagnosed(1, "DQN", make, normalize_observations=False)) == codes


def test_no_reward_is_listed_until_the_first_one():
    with config_of("DQN", dials={"pay": 0.0}).build() as algo:
        results = [listed(algo.train()) for _ in range(5)]
        assert [list(found) for found in results] == [[]] * 4 + [["no_reward"]]
        assert "5,000 decisions" in results[-1]["no_reward"]
        assert "raise epsilon" in results[-1]["no_reward"]
        algo.foreach_env(lambda env: setattr(env, "pay", 1.0))
        assert not listed(algo.train())


def test_a_reward_may_be_waiting_at_the_end_of_a_long_episode():
    assert not diagnosed(6, dials={"pay": 0.0, "length": 1000})


@pytest.mark.parametrize("algorithm", ["PPO", "MADDPG"])
def test_only_the_policy_at_fault_is_named(algorithm):
    class Unfair(ParallelGame):
        def pay(self, agent):
            return float(agent == "b")

        def view(self, agent):
            return super().view(agent) * (1e3 if agent == "b" else 1)

    lives = {"a": Life(0, 5), "b": Life(0, 5)}
    quick = {"policy_mapping": {"a": "unpaid", "b": "large"}, "train_batch_size": 1000}
    found = diagnosed(5, algorithm, lambda: Unfair(lives), **quick, **OFF)
    assert "'unpaid'" in found["no_reward"] and "'large'" not in found["no_reward"]
    assert "'large'" in found["observation_scale"] and "'unpaid'" not in found["observation_scale"]


def test_no_episode_ended():
    endless = {"dials": {"length": 10**9}, "num_envs_per_env_runner": 1}
    assert not diagnosed(2, **endless)
    found = diagnosed(3, **endless)
    assert "policy 'default_policy' has ended after 3,000 steps" in found["no_episode_ended"]
    limited = gymnasium.envs.registration.EnvSpec("Dials-v0", Dials, max_episode_steps=5000)
    assert not diagnosed(
        3, env=lambda: gymnasium.make(limited, length=10**9), num_envs_per_env_runner=1
    )


def test_a_critic_that_explains_nothing():
    found = diagnosed(30, "A2C", dials={"rule": "noise"})
    assert list(found) == ["critic_explains_nothing"]
    assert "observations show what rewards depend on" in found["critic_explains_nothing"]


def test_a_critic_that_is_kept_from_learning():
    found = diagnosed(30, vf_loss_coeff=0.0, num_epochs=1)
    assert "raise vf_loss_coeff" in found["critic_explains_nothing"]


def test_a_solved_task_is_quiet_though_its_entropy_is_gone():
    with config_of(lr=0.01).build() as algo:
        results = [algo.train() for _ in range(32)]
    assert results[-1]["learners"]["default_policy"]["entropy"] < 0.01
    assert not any(map(listed, results))


def test_entropy_that_collapses():
    found = diagnosed(6, "A2C", dials={"rule": "noise"}, lr=3.0, train_batch_size=250)
    assert "entropy fell from 0.69 to 0.0" in found["entropy_collapsed"]
    assert "Lower lr, or raise entropy_coeff" in found["entropy_collapsed"]


def test_a_gaussian_that_narrows_for_no_gain():
    with config_of("A2C", dials={"box": True, "rule": "noise"}).build() as algo:
        algo.train()
        weights = algo.get_weights()
        weights["default_policy"]["log_std"] -= 3
        algo.set_weights(weights)
        assert [list(listed(algo.train())) for _ in range(3)] == [[], [], ["entropy_collapsed"]]


def test_the_returns_of_a_zero_sum_game_are_no_sign_of_a_stall():
    class Duel(ParallelGame):
        def pay(self, agent):
            return 1.0 if agent == "a" else stake

    lives, hasty = {"a": Life(0, 5), "b": Life(0, 5)}, {"lr": 3.0, "train_batch_size": 250}
    for stake in -1.0, 1.0:
        found = diagnosed(5, "A2C", lambda: Duel(lives), **hasty)
        assert ("entropy_collapsed" in found) == (stake == 1)


def test_kl_that_explodes_stays_listed_for_a_while():
    with config_of(lr=1.0).build() as algo:
        assert "Lower lr or num_epochs" in listed(algo.train())["kl_exploded"]
        algo.reconfigure({"lr": 0.0, "num_epochs": 1})
        assert ["kl_exploded" in listed(algo.train()) for _ in range(21)] == [True] * 20 + [False]


@pytest.mark.parametrize(
    ("algorithm", "pay", "place", "iterations", "batch"),
    [("A2C", 1, "upper", 16, 200), ("TD3", -1, "lower", 20, 100)],
)
def test_an_action_that_keeps_to_a_bound(algorithm, pay, place, iterations, batch, caplog):
    dials = {"rule": "push", "box": True, "pay": pay}
    found = diagnosed(iterations, algorithm, dials=dials, lr=0.02, train_batch_size=batch)
    assert "actions_at_bounds" in found
    assert f"entry 1 of its Box actions at its {place} bound" in caplog.messages[0]


def test_actions_that_noise_throws_from_bound_to_bound():
    wide = {"model_config.initial_std": 50.0, "num_epochs": 1}
    found = diagnosed(8, dials={"box": True}, **wide)
    assert "lower model_config.initial_std" in found["actions_at_bounds"]
    assert not diagnosed(8, dials={"box": True})


@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_q_values_that_diverge(gamma):
    eager = {"lr": 1.0, "target_network_update_freq": 0, "training_intensity": 8}
    found = diagnosed(3, "DQN", "CartPole-v1", gamma=gamma, double_q=False, **eager)
    assert "raise target_network_update_freq, and turn on double_q" in found["q_values_diverged"]


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_q_values_may_be_as_large_as_the_rewards_allow(algorithm):
    def make():
        return gymnasium.wrappers.TimeLimit(Dials(pay=1e4, length=np.inf), 5)

    quick = {"gamma": 0.9, "lr": 0.02, "tau": 1.0, "target_network_update_freq": 0}
    with config_of(algorithm, make, training_intensity=2, **quick).build() as algo:
        results = [algo.train() for _ in range(4)]
    assert results[-1]["learners"]["default_policy"]["qf_mean"] > 5e4
    assert not any(map(listed, results))
