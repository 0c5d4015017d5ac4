"""SAC's and TD3's gradients for Box actions. Their time goes to matrix products, so each is a few
lines of NumPy around the dense passes. The learners' `loss` methods are the reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rondo.fused.loss import FusedLoss
from rondo.fused.mlp import DensePass
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT
from rondo.maths.trees import Array, Columns
from rondo.networks.q_critics import QCritics


def _actor_pass(network: Any) -> DensePass:
    return DensePass(network, (network.encoder, network.policy_head))


def _q_values(critics: Sequence[DensePass], obs: Array, actions: Array) -> Array:
    inputs = np.hstack([obs, actions])
    return np.array([critic(inputs)[:, 0] for critic in critics])


def _squashed(outputs: Array, normal: Array) -> tuple[Array, Array]:
    """`squashed_sample`, from the means and then the log deviations."""
    width = normal.shape[1]
    log_std = outputs[:, width:].clip(-LOG_STD_LIMIT, LOG_STD_LIMIT)
    unsquashed = outputs[:, :width] + np.exp(log_std) * normal
    stretch = 2 * (math.log(2) - unsquashed - np.logaddexp(0, -2 * unsquashed))
    return np.tanh(unsquashed), (-0.5 * normal**2 - log_std - HALF_LOG_2PI - stretch).sum(1)


class _FusedTwinCritics(FusedLoss):
    covers_every_case = False

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._actor = _actor_pass(learner.network)
        self._critics, self._target_critics = (
            [DensePass(critics, [head]) for head in critics.heads]
            for critics in (learner.critics, learner.target_critics)
        )

    @staticmethod
    def suits(learner: Any) -> bool:
        is_built_in = learner.settings.encoder is None and type(learner.critics) is QCritics
        if not is_built_in or learner.network.layout.num_choices:
            return False
        has_its_target = (learner.critics, learner.target_critics) in learner.runtime.targets.pairs
        return has_its_target and not list(learner.critics.encoders.parameters())

    def _fit_critics(self, batch: Columns, next_values: Array) -> tuple[dict[str, Any], Array]:
        """`critic_loss` and its gradient. Returns its metrics and each row's error."""
        targets = batch["rewards"] + batch["discounts"] * next_values
        q = _q_values(self._critics, batch["obs"], batch["actions"].clip(-1, 1))
        errors = q - targets
        for critic, error in zip(self._critics, errors, strict=True):
            grads = 2 / len(error) * batch["weights"] * error
            critic.backward(grads[:, None], self.gradient_of["critics"])
        loss, sizes = (batch["weights"] * errors**2).sum() / len(targets), abs(errors).mean(0)
        return {"qf_loss": float(loss), "qf_mean": q.mean(), "td_error_mean": sizes.mean()}, sizes


class FusedSAC(_FusedTwinCritics):
    """The gradients of `SACLearner.loss`."""

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        learner, (rows, width) = self.learner, batch["actions"].shape
        alpha, noises = (
            learner.alpha,
            learner.generator.standard_normal((2, rows, width), np.float32),
        )
        actions, logp = _squashed(self._actor(batch["next_obs"]), noises[0])
        q = _q_values(self._target_critics, batch["next_obs"], actions)
        metrics, errors = self._fit_critics(batch, q.min(0) - alpha * logp)

        outputs = self._actor(batch["obs"])
        actions, logp = _squashed(outputs, noises[1])
        q = _q_values(self._critics, batch["obs"], actions)
        lesser = q.argmin(0)[:, None]
        by_action = sum(c.input_grads(lesser == i, width) for i, c in enumerate(self._critics))
        # With a = tanh(u) and u = mean + std * noise: da/du = 1 - a^2, and dlogp/du = 2a.
        by_mean, log_std = 2 * alpha * actions - by_action * (1 - actions**2), outputs[:, width:]
        deviations = np.exp(log_std.clip(-LOG_STD_LIMIT, LOG_STD_LIMIT))
        by_log_std = by_mean * deviations * noises[1] - alpha
        grads = np.hstack([by_mean, by_log_std * (abs(log_std) <= LOG_STD_LIMIT)])
        self._actor.backward(grads / rows, self.gradient_of["policy"])

        entropy, wanted = -float(logp.mean()), learner.settings.target_entropy
        surplus = entropy - (-width if wanted == "auto" else wanted)
        self.gradient_of["temperature"][0] = surplus
        metrics |= {
            "policy_loss": -float(q.min(0).mean()) - alpha * entropy,
            "alpha_loss": learner.temperature.log_scale.item() * surplus,
            "entropy": entropy,
        }
        return metrics["qf_loss"] + metrics["policy_loss"] + metrics["alpha_loss"], metrics, errors


class FusedTD3(_FusedTwinCritics):
    """The gradients of `TD3Learner.loss`."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._target_actor = _actor_pass(learner.target_actor)

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        learner, (rows, width) = self.learner, batch["actions"].shape
        scale, limit = learner.settings.target_noise, learner.settings.target_noise_clip
        noise = scale * learner.generator.standard_normal((rows, width), np.float32)
        actions = np.tanh(self._target_actor(batch["next_obs"]))
        actions = (actions + noise.clip(-limit, limit)).clip(-1, 1)
        q = _q_values(self._target_critics, batch["next_obs"], actions)
        metrics, errors = self._fit_critics(batch, q.min(0))
        if learner.is_actors_turn:
            actions, critic = np.tanh(self._actor(batch["obs"])), self._critics[0]
            metrics["policy_loss"] = -float(critic(np.hstack([batch["obs"], actions])).mean())
            grads = critic.input_grads(np.full((rows, 1), -1 / rows), width) * (1 - actions**2)
            self._actor.backward(grads, self.gradient_of["policy"])
        return metrics["qf_loss"] + metrics.get("policy_loss", 0.0), metrics, errors
