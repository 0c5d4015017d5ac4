"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rondo.config.fields import (
    Cap,
    Flag,
    NonNegative,
    Positive,
    Schedule,
    setting,
    value_at,
)
from rondo.config.typed import PPOBuilder
from rondo.learning.on_policy import (
    ActorCriticLearner,
    ActorCriticSettings,
    MinibatchSettings,
)
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns, State
from rondo.networks.distributions import ActionDistribution
from rondo.networks.recurrent import unpad
from rondo.networks.weights import clone

_LOSS_COLUMNS = "actions", "action_logp", "action_dist_inputs", "advantages", "value_targets"


class PPOSettings(ActorCriticSettings, MinibatchSettings):
    """The settings of PPO."""

    defaults = {
        "lr": 2e-3,
        "grad_clip": 0.5,
        "train_batch_size": 4096,
        "minibatch_size": 128,
        "num_envs_per_env_runner": 16,
        "model_config": {"initial_std": None},
    }

    clip_param: Schedule = setting(0.2, "training", "How far from 1 a probability ratio may gain.")
    vf_clip_param: Cap = setting(None, "training", "Cap on the critic's squared error.")
    use_kl_loss: Flag = setting(True, "training", "Whether to penalise KL from the old policy.")
    kl_coeff: NonNegative = setting(0.2, "training", "The penalty's first weight.")
    kl_target: Positive = setting(0.03, "training", "The KL that the weight adapts toward.")


class PPOLearner(ActorCriticLearner[PPOSettings]):
    """The learner of PPO.

    With a network of standard layers, a kernel computes the gradient of `loss`, and `loss` itself
    is not called. `compute="torch"`, or any subclass that overrides it, has it run.
    """

    fused_loss = "ppo"

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.kl_scale = 1.0  # Kept apart from `kl_coeff`, since settings are never state.
        self._old_policy: Callable[[Columns], Any] | None = None

    @property
    def kl_coeff(self) -> float:
        """The weight of the KL penalty, as it has adapted."""
        return self.settings.kl_coeff * self.kl_scale if self.settings.use_kl_loss else 0.0

    @property
    def clip(self) -> float:
        """The setting `clip_param`, at this point of its schedule."""
        return value_at(self.settings.clip_param, self.lifetime_steps)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The clipped surrogate, plus the critic's error and the KL penalty, less the entropy."""
        distribution, values = self.forward(batch)
        rows = unpad(batch, _LOSS_COLUMNS)

        log_ratio = distribution.log_prob(rows["actions"]) - rows["action_logp"]
        ratio, advantages = log_ratio.exp(), rows["advantages"]
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        policy_loss = -torch.min(advantages * ratio, advantages * clipped).mean()

        errors = (values - rows["value_targets"]).square()
        vf_loss = errors.clamp(max=self.settings.vf_clip_param or math.inf).mean()
        entropy = distribution.entropy().mean()
        kl = self._kl(batch, rows, distribution, log_ratio).mean()

        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss
        if self.entropy_coeff:
            loss = loss - self.entropy_coeff * entropy
        if self.kl_coeff:
            loss = loss + self.kl_coeff * kl
        return loss, {
            "policy_loss": policy_loss,
            "vf_loss": vf_loss,
            "vf_loss_unclipped": errors.mean(),
            "entropy": entropy,
            "mean_kl_loss": kl,
        }

    def _kl(self, batch: Columns, rows: Columns, new: Any, log_ratio: Tensor) -> Tensor:
        """KL(old || new) for each row: in closed form where there is one, and otherwise estimated
        from the action taken, as r - 1 - log r."""
        if "action_dist_inputs" in rows:
            return ActionDistribution(self.network.layout, rows["action_dist_inputs"]).kl(new)
        closed: Tensor | None = self._old_policy(batch).kl(new) if self._old_policy else None
        if closed is not None:
            return closed
        self._old_policy = None
        return log_ratio.expm1() - log_ratio

    def update(self, batch: Columns) -> None:
        """The epochs on one batch, after which the KL penalty adapts."""
        if "action_dist_inputs" not in batch and self.kl_coeff:
            # A module's own distribution cannot be stored, so a copy of the network gives it again.
            old = clone(self.network).requires_grad_(False)
            self._old_policy = lambda minibatch: old(minibatch)[0]
        epoch = self.run_epochs(batch, self.settings)
        self._old_policy = None
        if self.kl_coeff and "mean_kl_loss" in epoch:
            self._adapt_kl(epoch["mean_kl_loss"])

    def _adapt_kl(self, kl: float) -> None:
        """Adapt the KL weight by RLlib's rule, bounded so that it can recover from a long drift."""
        if kl > 2 * self.settings.kl_target:
            self.kl_scale = min(self.kl_scale * 1.5, 1e6)
        elif kl < 0.5 * self.settings.kl_target:
            self.kl_scale = max(self.kl_scale * 0.5, 1e-6)

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and the KL penalty's weight."""
        return super().current_values() | {"curr_kl_coeff": self.kl_coeff}

    def get_state(self) -> State:
        """The initial KL weight, and the factor by which it has adapted."""
        return {"kl": [self.settings.kl_coeff, self.kl_scale]}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._resume_kl(*state["kl"])

    def reconfigure(self, spec: LearnerSpec) -> None:
        """Go on under changed settings."""
        before = self.settings.kl_coeff
        super().reconfigure(spec)
        self._resume_kl(before, self.kl_scale)

    def _resume_kl(self, adapted_from: float, scale: float) -> None:
        """A changed `kl_coeff` takes effect as it is, and adapts from there."""
        self.kl_scale = scale if adapted_from == self.settings.kl_coeff else 1.0


class PPOConfig(PPOBuilder):
    """The config of Proximal Policy Optimization."""

    algorithm = "PPO"
    settings_class = PPOSettings
    default_learner = PPOLearner
