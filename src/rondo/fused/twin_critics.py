"""SAC's and TD3's gradients for Box actions. Their time goes to matrix products, so each is a few
lines of NumPy around the networks' passes. The learners' `loss` methods are the reference."""

import math
from typing import Any

import numpy as np

from rondo.fused.loss import FusedLoss
from rondo.fused.networks import critics_program, network_program
from rondo.fused.tracing import require_width
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT
from rondo.maths.trees import Array, Columns


def _beside(left: Array, right: Array) -> Array:
    return np.concatenate([left, right], axis=1, dtype=np.float32)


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
        arguments = learner.network, self._space
        self._actor = self._register(network_program(*arguments, None, ["logits"]), "policy")
        self._critics = self._register(critics_program(learner.critics, *arguments), "critics")
        self._target_critics = self._register(critics_program(learner.target_critics, *arguments))
        require_width("The policy's output", self._actor.width, learner.network.policy_widths[0])

    @staticmethod
    def suits(learner: Any) -> bool:
        has_its_target = (learner.critics, learner.target_critics) in learner.runtime.targets.pairs
        network = learner.network
        return has_its_target and not network.layout.num_choices and not network.state_size

    def backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        scale = self._rewards.scale
        scaled = {name: self._inputs(batch[name]) for name in ("obs", "next_obs")}
        loss, metrics, errors = self._backward(
            {**batch, **scaled, "rewards": batch["rewards"] / scale}
        )
        metrics["qf_mean"] *= scale
        metrics["td_error_mean"] *= scale
        return loss, metrics, errors * scale

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        """`backward`, for a batch whose observations and rewards are normalised."""
        raise NotImplementedError

    def _min_target_q(self, next_obs: Array, actions: Array) -> Array:
        done = self._target_critics.forward(_beside(next_obs, actions), remembers=False)
        return np.minimum(done.outputs[:, 0, 0], done.outputs[:, 0, -1])

    def _fit_critics(self, batch: Columns, next_values: Array) -> tuple[dict[str, Any], Array]:
        """`critic_loss` and its gradient. Returns its metrics and each row's error."""
        targets = batch["rewards"] + batch["discounts"] * next_values
        done = self._critics.forward(_beside(batch["obs"], batch["actions"].clip(-1, 1)))
        q = done.outputs[:, 0].T.copy()
        errors = q - targets
        weighted = batch["weights"] * errors / len(targets)
        self._critics.backward(done, 2 * weighted.T, self.gradient_of["critics"])
        loss, sizes = (weighted * errors).sum(), abs(errors).mean(0)
        return {"qf_loss": float(loss), "qf_mean": q.mean(), "td_error_mean": sizes.mean()}, sizes


class FusedSAC(_FusedTwinCritics):
    """The gradients of `SACLearner.loss`."""

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        learner = self.learner
        rows, width = batch["actions"].shape
        alpha = learner.alpha
        noises = learner.generator.standard_normal((2, rows, width), np.float32)
        outputs = self._actor.forward(batch["next_obs"], remembers=False).outputs[:, 0]
        actions, logp = _squashed(outputs, noises[0])
        next_values = self._min_target_q(batch["next_obs"], actions) - alpha * logp
        metrics, errors = self._fit_critics(batch, next_values)

        actor_pass = self._actor.forward(batch["obs"])
        outputs = actor_pass.outputs[:, 0]
        actions, logp = _squashed(outputs, noises[1])
        critic_pass = self._critics.forward(_beside(batch["obs"], actions))
        q = critic_pass.outputs[:, 0]
        is_lesser = np.arange(q.shape[1]) == q.argmin(1)[:, None]
        by_action = self._critics.backward(critic_pass, is_lesser)[:, -width:]
        # With a = tanh(u) and u = mean + std * noise: da/du = 1 - a^2, and dlogp/du = 2a.
        by_mean = 2 * alpha * actions - by_action * (1 - actions**2)
        log_std = outputs[:, width:]
        deviations = np.exp(log_std.clip(-LOG_STD_LIMIT, LOG_STD_LIMIT))
        by_log_std = by_mean * deviations * noises[1] - alpha
        grads = _beside(by_mean, by_log_std * (abs(log_std) <= LOG_STD_LIMIT))
        self._actor.backward(actor_pass, grads / rows, self.gradient_of["policy"])

        entropy, wanted = -float(logp.mean()), learner.settings.target_entropy
        surplus = entropy - (-width if wanted == "auto" else wanted)
        self.gradient_of["temperature"][0] = surplus
        metrics |= {
            "policy_loss": -float(np.minimum(q[:, 0], q[:, -1]).mean()) - alpha * entropy,
            "alpha_loss": learner.temperature.log_scale.item() * surplus,
            "entropy": entropy,
        }
        return metrics["qf_loss"] + metrics["policy_loss"] + metrics["alpha_loss"], metrics, errors


class FusedTD3(_FusedTwinCritics):
    """The gradients of `TD3Learner.loss`."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._target_actor = self._register(
            network_program(learner.target_actor, self._space, None, ["logits"])
        )
        self._first_critic = critics_program(learner.critics, learner.network, self._space, count=1)

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        learner = self.learner
        rows, width = batch["actions"].shape
        scale, limit = learner.settings.target_noise, learner.settings.target_noise_clip
        noise = scale * learner.generator.standard_normal((rows, width), np.float32)
        actions = np.tanh(
            self._target_actor.forward(batch["next_obs"], remembers=False).outputs[:, 0]
        )
        actions = (actions + noise.clip(-limit, limit)).clip(-1, 1)
        metrics, errors = self._fit_critics(batch, self._min_target_q(batch["next_obs"], actions))
        if learner.is_actors_turn:
            actor_pass = self._actor.forward(batch["obs"])
            actions = np.tanh(actor_pass.outputs[:, 0])
            critic_pass = self._first_critic.forward(_beside(batch["obs"], actions))
            metrics["policy_loss"] = -float(critic_pass.outputs.mean())
            by_inputs = self._first_critic.backward(critic_pass, np.full(rows, -1 / rows))
            grads = by_inputs[:, -width:] * (1 - actions**2)
            self._actor.backward(actor_pass, grads, self.gradient_of["policy"])
        return metrics["qf_loss"] + metrics.get("policy_loss", 0.0), metrics, errors
