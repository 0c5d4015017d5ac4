"""Categorical DQN, noisy layers and TQC, against numbers worked out by hand."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rondo
from rondo import ConfigError
from rondo.algorithms.distributional import project, quantile_loss
from rondo.networks.noisy import NoisyLinear, drawing_noise
from tests.algorithms.replay_helpers import config_of, sample_of
from tests.support import learner_of, train

ATOMS = {"num_atoms": 5, "v_min": 0, "v_max": 4}


class Gamble(gymnasium.Env):
    """One step. Action 1, or any in a Box, pays 4 a quarter of the time, and action 0 pays 2."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, box=False, factor=1):
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)
        self.factor = factor

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = 4 * (self.np_random.random() < 0.25) if np.ndim(action) or action else 2
        return np.ones(1, np.float32), float(self.factor * reward), True, False, {}


def test_the_projection_by_hand():
    chances = torch.tensor([[0.2, 0.5, 0.3]] * 3)
    returns = torch.tensor([[-0.5, 0.5, 1.5], [-9.0, 0.0, 2.0], [3.0, 3.0, 7.0]])
    expected = [
        [0.2 * 0.25, 0.2 * 0.75 + 0.5 * 0.75 + 0.3 * 0.25, 0.5 * 0.25 + 0.3 * 0.75],
        [0.2, 0.5, 0.3],
        [0, 0, 1],
    ]
    found = project(chances, returns, torch.tensor([-2.0, 0.0, 2.0]))
    torch.testing.assert_close(found, torch.tensor(expected))


def test_the_quantile_loss_by_hand():
    # The levels are 1/4 and 3/4. The errors are 0.5 and 3 for the first, and -0.5 and 2.
    found = quantile_loss(torch.tensor([[0.0, 1.0]]), torch.tensor([[0.5, 3.0]]))
    assert found.item() == pytest.approx((0.125 / 4 + 2.5 / 4 + 0.125 / 4 + 1.5 * 3 / 4) / 4)


def test_the_quantile_loss_has_the_gradient_of_its_formula():
    generator = torch.Generator().manual_seed(0)
    quantiles = torch.randn(2, 3, 4, generator=generator, requires_grad=True)
    targets, weights = torch.randn(3, 6, generator=generator), torch.rand(2, 3, generator=generator)
    errors = targets[:, None] - quantiles[..., None]
    huber = torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
    plain = ((torch.tensor([[1], [3], [5], [7]]) / 8 - (errors < 0).float()).abs() * huber).mean(
        (2, 3)
    )
    found = quantile_loss(quantiles, targets)
    torch.testing.assert_close(found, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, quantiles, weights) for x in (found, plain))
    )


@pytest.mark.parametrize("double", [False, True])
def test_the_categorical_loss_by_hand(double):
    config = config_of("DQN", Gamble, num_atoms=3, v_min=0, v_max=2, dueling=False, double_q=double)
    with config.build() as algo:
        learner = learner_of(algo)
        online, target = [[0.2, 0.3, 0.5], [0.5, 0.25, 0.25]], [[0.6, 0.4, 1e-9], [0.1, 0.1, 0.8]]
        for network, chances in (learner.network, online), (learner.target, target):
            network.policy_head[-1].weight.data.zero_()
            network.policy_head[-1].bias.data.copy_(torch.tensor(chances).log().flatten())
        ones = torch.ones(1, 1)
        batch = {"obs": ones, "next_obs": ones, "next_action_mask": torch.ones(1, 2, dtype=bool)}
        numbers = {"actions": [1], "rewards": [1.0], "discounts": [0.5], "weights": [2.0]}
        loss, metrics = learner.loss(batch | {k: torch.tensor(v) for k, v in numbers.items()})
    wanted = [0, 0.8, 0.2] if double else [0, 0.15, 0.85]  # The atoms move to 1, 1.5 and 2.
    assert loss.item() == pytest.approx(-2 * np.dot(wanted, np.log(online[1])))
    assert metrics["td_error"].item() == pytest.approx(0.75 - np.dot(wanted, [0, 1, 2]))


def test_categorical_dqn_learns_each_actions_distribution():
    config = config_of("DQN", Gamble, **ATOMS, epsilon=1, lr=0.01, train_batch_size=128)
    with config.training(training_intensity=16).build() as algo:
        result = train(algo, 40)
        chances = learner_of(algo).network.policy_outputs(torch.ones(1, 1)).softmax(2)[0]
        expected = torch.tensor([[0, 0, 1, 0, 0], [0.75, 0, 0, 0, 0.25]])
        torch.testing.assert_close(chances, expected, atol=0.08, rtol=0)
        assert algo.get_policy().act([1.0]) == 0
        assert not result["diagnostics"]


@pytest.mark.parametrize(("factor", "name"), [(10, "higher v_max"), (-1, "lower v_min")])
def test_returns_outside_the_support_are_diagnosed(factor, name):
    config = config_of("DQN", Gamble, **ATOMS, env_config={"factor": factor})
    with config.reporting(min_sample_timesteps_per_iteration=1000).build() as algo:
        found = {one["code"]: one["message"] for one in train(algo, 2)["diagnostics"]}
    assert name in found["returns_outside_support"]


class Table(rondo.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.layer = nn.Linear(1, 10)

    def forward(self, obs, state):
        return {"q_logits": self.layer(obs).view(-1, 2, 5)}


def test_a_users_module_can_have_atoms_and_gets_noisy_layers():
    with config_of("DQN", Gamble, module=Table, noisy=True, **ATOMS).build() as algo:
        before = algo.get_weights()["default_policy"]["layer.weight_sigma"]
        algo.train()
        assert (before == 0.5).all()
        assert (algo.get_weights()["default_policy"]["layer.weight_sigma"] != before).any()
    with pytest.raises(ConfigError, match=r"'q_logits' of shape \(3, 2, 5\).*\(3, 2, 7\)"):
        config_of("DQN", Gamble, module=Table, num_atoms=7).build()


def test_a_noisy_layer_by_hand():
    plain, inputs = nn.Linear(4, 3), torch.arange(8.0).view(2, 4)
    layer, normal = NoisyLinear(plain, 0.6), np.random.default_rng(0).standard_normal(7, np.float32)
    noise = torch.tensor(np.sign(normal) * abs(normal) ** 0.5)
    with drawing_noise(np.random.default_rng(0)):
        found = layer(inputs)
    torch.testing.assert_close(
        found, plain(inputs) + 0.3 * torch.outer(inputs @ noise[:4] + 1, noise[4:])
    )
    torch.testing.assert_close(layer(inputs), plain(inputs))


def test_noisy_layers_explore_in_place_of_epsilon_and_greedy_play_has_no_noise():
    with config_of("DQN", Gamble, noisy=True, sigma0=5, lr=0).build() as algo:
        assert train(algo, 3)["learners"]["default_policy"]["epsilon"] == 0
        assert 0.2 < sample_of(learner_of(algo), 500)[1]["actions"].float().mean() < 0.8
        assert len({int(algo.get_policy().act([1.0])) for _ in range(20)}) == 1
    assert config_of("DQN", Gamble, noisy=True, epsilon=0.1).epsilon == 0.1


def test_tqcs_target_drops_the_highest_of_the_pooled_quantiles():
    settings = {"n_quantiles": 3, "top_quantiles_to_drop_per_net": 1, "initial_alpha": 1e-9}
    with config_of("TQC", Gamble, env_config={"box": True}, **settings).build() as algo:
        learner = learner_of(algo)
        for head, quantiles in zip(
            learner.target_critics.heads, ([1, 8, 9], [4, 3, 2]), strict=True
        ):
            head[-1].weight.zero_()
            head[-1].bias.copy_(torch.tensor(quantiles))
        found = learner.next_values({"next_obs": torch.ones(1, 1)})
    assert found[0].tolist() == pytest.approx([1, 2, 3, 4])


def test_tqc_learns_the_quantiles_of_the_return():
    settings = {"n_critics": 3, "n_quantiles": 8, "normalize_rewards": False, "lr": 0.05}
    config = config_of("TQC", Gamble, env_config={"box": True, "factor": 5}, **settings)
    with config.training(training_intensity=8).build() as algo:
        train(algo, 25)
        quantiles = learner_of(algo).critics(torch.ones(1, 1), torch.zeros(1, 1))[:, 0]
    assert quantiles.shape == (3, 8)
    assert quantiles[:, :5].abs().max() < 2
    assert (quantiles[:, -1] - 20).abs().max() < 2


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("DQN", {"num_atoms": 5, "v_min": 3, "v_max": 3}, "must be below v_max"),
        ("TQC", {}, "TQC needs Box actions"),
        ("TQC", {"twin_q": False}, "n_critics=1"),
        ("TQC", {"n_quantiles": 2}, "must be below n_quantiles"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(ConfigError, match=message):
        config_of(name, Gamble, **settings).build()


@pytest.mark.parametrize(
    "settings", [{"v_max": 3}, {"sigma0": 1}, {"td_error_loss_fn": "huber", "num_atoms": 3}]
)
def test_a_setting_without_effect_is_warned_of(settings, caplog):
    config_of("DQN", Gamble, **settings).build().stop()
    assert f"{next(iter(settings))} has an effect only with" in caplog.text


def test_dqn_without_noise_or_epsilon_is_warned_of(caplog):
    saved = config_of("DQN", "CartPole-v1", noisy=True).to_dict()
    with rondo.AlgorithmConfig.from_dict(saved).build():
        assert "never explores" not in caplog.text
    with rondo.AlgorithmConfig.from_dict(saved | {"noisy": False}).build():
        assert "never explores" in caplog.text


def test_a_live_run_keeps_its_quantiles():
    config = config_of("TQC", "Pendulum-v1")
    with config.build() as algo, pytest.raises(ConfigError, match="n_quantiles"):
        algo.reconfigure({"n_quantiles": 5})
