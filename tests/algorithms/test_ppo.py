"""PPO against numbers worked out by hand, on both compute paths."""

import math

import numpy as np
import pytest

from rondo import NumericalError, PPOConfig
from rondo.fused.flat_parameters import flat_weights
from tests.algorithms.helpers import build, learner_of

# With all weights 0, the policy is (0.5, 0.5) and every value 0. Action 0 was taken with the
# probabilities below, so the ratios are 2, 2, 0.625 and 0.625: each side of the clip, with each
# sign of advantage. Observations are 0, so only the two heads' biases have a gradient.
OLD = np.array([0.25, 0.25, 0.8, 0.8], np.float32)
BATCH = {
    "obs": np.zeros((4, 5), np.float32),
    "actions": np.zeros(4, np.int64),
    "action_logp": np.log(OLD),
    "action_dist_inputs": np.log(np.stack([OLD, 1 - OLD], 1)) + 3,
    "advantages": np.array([1, -1, 2, -2], np.float32),
    "value_targets": np.array([1, -2, 3, 0], np.float32),
    "loss_mask": np.ones(4, bool),
}
KL = 0.161778  # The mean of 0.25 ln 0.5 + 0.75 ln 1.5 and 0.8 ln 1.6 + 0.2 ln 0.4.
PLAIN = {"clip_param": 0.2, "vf_loss_coeff": 0.5, "kl_coeff": 0, "grad_clip": None}


@pytest.fixture(params=["torch", "kernels"])
def compute(request):
    return request.param


@pytest.fixture
def update(compute):
    def update(batch=BATCH, **settings):
        """The metrics of one update, and the gradient of the policy's and the critic's biases."""
        own = PLAIN | {"model_config.fcnet_hiddens": [], "lr": 1, "adam_epsilon": 1} | settings
        with build("two", compute=compute, **own) as algo:
            learner = learner_of(algo)
            flat_weights(learner.network)[:] = 0
            learner.update(batch)
            weights = algo.get_weights()["default_policy"]
        step = np.concatenate([weights["policy_head.0.bias"], weights["value_head.0.bias"]])
        # Adam's first step is -lr * g / (|g| + epsilon).
        return learner.report()["default_policy"], -step / (1 - abs(step))

    return update


@pytest.mark.parametrize(
    ("settings", "policy_loss", "vf_loss", "total_loss", "gradient"),
    [
        # Gains are 1.2, -2, 1.25 and -1.6; squared errors are 1, 4, 9 and 0.
        ({}, 0.2875, 3.5, 2.0375, [0.09375, -0.09375, -0.5]),
        ({"clip_param": 5}, 0, 3.5, 1.75, [0, 0, -0.5]),
        ({"clip_param": 0.5}, 0.125, 3.5, 1.875, [0.25, -0.25, -0.5]),
        ({"vf_clip_param": 2}, 0.2875, 1.25, 0.9125, [0.09375, -0.09375, -0.25]),
        ({"vf_loss_coeff": 2}, 0.2875, 3.5, 7.2875, [0.09375, -0.09375, -2]),
        ({"entropy_coeff": 1}, 0.2875, 3.5, 2.0375 - math.log(2), [0.09375, -0.09375, -0.5]),
        ({"kl_coeff": 2}, 0.2875, 3.5, 2.0375 + 2 * KL, [0.04375, -0.04375, -0.5]),
        ({"kl_coeff": 2, "use_kl_loss": False}, 0.2875, 3.5, 2.0375, [0.09375, -0.09375, -0.5]),
    ],
)
def test_loss_and_gradient(update, compute, settings, policy_loss, vf_loss, total_loss, gradient):
    metrics, found = update(**settings)
    expected = {
        "policy_loss": policy_loss,
        "vf_loss": vf_loss,
        "vf_loss_unclipped": 3.5,
        "total_loss": total_loss,
        "entropy": math.log(2),
        "mean_kl_loss": KL,
        "grad_norm": math.hypot(*gradient),
        "compute": compute,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert found == pytest.approx(gradient, abs=1e-4)


@pytest.mark.parametrize(("limit", "scale"), [(0.1, 0.1 / 0.517279), (0.6, 1)])
def test_gradients_are_clipped_by_their_global_norm(update, limit, scale):
    metrics, found = update(grad_clip=limit)
    assert metrics["grad_norm"] == pytest.approx(0.517279, abs=1e-4)
    assert found == pytest.approx(scale * np.array([0.09375, -0.09375, -0.5]), abs=1e-4)


@pytest.mark.parametrize(("target", "after"), [(0.08, 0.6), (0.082, 0.4), (0.32, 0.4), (0.33, 0.2)])
def test_the_kl_weight_adapts_once_for_each_batch(update, target, after):
    metrics, _ = update(kl_coeff=0.4, kl_target=target, lr=0, num_epochs=3)
    assert metrics["curr_kl_coeff"] == pytest.approx(after)


def test_a_short_last_minibatch_is_used_and_averaged_over_its_own_rows(update):
    batch = BATCH | {"value_targets": np.full(4, 3, np.float32)}
    metrics, _ = update(batch, minibatch_size=3, num_epochs=2, lr=0)
    assert metrics["num_gradient_updates_lifetime"] == 4
    assert metrics["vf_loss"] == pytest.approx(9)


def test_each_epoch_visits_every_row_once_in_a_new_order(monkeypatch):
    with build(compute="torch", minibatch_size=24, num_epochs=2) as algo:
        learner, seen = learner_of(algo), []
        loss = learner.loss
        monkeypatch.setattr(learner, "loss", lambda b: seen.append(b["obs"][:, 0]) or loss(b))
        algo.train()
    assert [len(rows) for rows in seen] == [24, 24, 16] * 2
    first, second = np.concatenate(seen).reshape(2, 64).tolist()
    assert len(set(first)) == 64
    assert sorted(first) == sorted(second)
    assert first != second


def test_the_critic_values_each_batch_in_one_pass(compute, monkeypatch):
    settings = {"num_epochs": 3, "minibatch_size": 16, "rollout_fragment_length": 8}
    with build(compute=compute, **settings) as algo:
        learner, rows = learner_of(algo), []
        values = learner.values
        monkeypatch.setattr(learner, "values", lambda o: rows.append(len(o["obs"])) or values(o))
        algo.fit(iterations=2, progress=False)
    assert len(rows) == 2
    assert min(rows) > 64  # The tail is valued in the same pass.


@pytest.mark.parametrize("reward", [1e25, 1e38])
def test_a_non_finite_loss_does_not_reach_the_weights(compute, reward):
    with build(compute=compute, normalize_rewards=False) as algo:
        algo.train()
        before = algo.get_weights(), algo.get_state()["learners"]
        algo.foreach_env(lambda env: setattr(env, "reward", reward / 10))
        with pytest.raises(NumericalError, match=r"'default_policy'.*not finite"):
            algo.train()
        np.testing.assert_equal((algo.get_weights(), algo.get_state()["learners"]), before)
        algo.foreach_env(lambda env: setattr(env, "reward", 1.0))
        assert math.isfinite(algo.train()["learners"]["default_policy"]["total_loss"])


def test_an_update_that_diverges_midway_is_undone(compute):
    with build("box", compute=compute, lr=1e30, minibatch_size=8) as algo:
        before = algo.get_weights()
        with pytest.raises(NumericalError):
            algo.train()
        np.testing.assert_equal(algo.get_weights(), before)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_defaults_learn_cartpole(seed):
    with PPOConfig().environment("CartPole-v1").debugging(seed=seed).build() as algo:
        result = algo.fit(episode_return=150, env_steps=60_000, progress=False)
        assert result["stop_reason"] == "episode_return"
        assert algo.evaluate(5, seed=0)["env_runners"]["episode_return_mean"] > 150
    assert result["learners"]["default_policy"]["compute"] == "kernels"
