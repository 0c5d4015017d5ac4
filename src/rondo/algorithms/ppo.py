"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.learner import Assignment
from rondo.algorithms.on_policy import (
    ActorCriticLearner,
    ActorCriticSettings,
    MinibatchSettings,
)
from rondo.algorithms.peers import Gradients
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import (
    Cap,
    Flag,
    NonNegative,
    Positive,
    Schedule,
    setting,
    value_at,
)
from rondo.kernels import ppo as fused
from rondo.kernels.acting import log_softmax
from rondo.kernels.dense import workspace
from rondo.maths.trees import Array, Columns, State
from rondo.networks.dense import layer_table
from rondo.networks.distributions import ActionDistribution
from rondo.networks.recurrent import counted_rows

_LOSS_COLUMNS = "actions", "action_logp", "action_dist_inputs", "advantages", "value_targets"


class PPOSettings(ActorCriticSettings, MinibatchSettings):
    # Chosen by the seconds that CartPole, Acrobot and LunarLander take to solve.
    defaults = {
        "lr": 2e-3,
        "grad_clip": 0.5,
        "lambda_": 0.98,
        "train_batch_size": 4096,
        "minibatch_size": 128,
        "num_envs_per_env_runner": 16,
    }

    clip_param: Schedule = setting(0.2, "training", "How far from 1 a probability ratio may gain.")
    vf_clip_param: Cap = setting(None, "training", "Cap on the critic's squared error.")
    use_kl_loss: Flag = setting(True, "training", "Whether to penalise KL from the old policy.")
    kl_coeff: NonNegative = setting(0.2, "training", "The penalty's first weight.")
    kl_target: Positive = setting(0.01, "training", "The KL that the weight adapts toward.")


class PPOLearner(ActorCriticLearner[PPOSettings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.kl_scale = 1.0  # Kept apart from `kl_coeff`, since settings are never state.

    @property
    def kl_coeff(self) -> float:
        return self.settings.kl_coeff * self.kl_scale if self.settings.use_kl_loss else 0.0

    @property
    def clip(self) -> float:
        return value_at(self.settings.clip_param, self.lifetime_steps)

    @property
    def rows_per_update(self) -> int:
        return self.settings.minibatch_size

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        distribution, values = self.forward(batch)
        batch = counted_rows(batch, _LOSS_COLUMNS)
        ratio = torch.exp(distribution.log_prob(batch["actions"]) - batch["action_logp"])
        advantages = batch["advantages"]
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        policy_loss = -torch.min(advantages * ratio, advantages * clipped).mean()

        errors = (values - batch["value_targets"]).square()
        vf_loss = errors.clamp(max=self.settings.vf_clip_param or math.inf).mean()
        entropy = distribution.entropy().mean()
        old = ActionDistribution(self.network.layout, batch["action_dist_inputs"])
        kl = old.kl(distribution).mean()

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

    def update(self, batch: Columns) -> None:
        epoch = self.run_epochs(batch, self.settings)
        if self.kl_coeff and "mean_kl_loss" in epoch:
            self._adapt_kl(epoch["mean_kl_loss"])

    def _adapt_kl(self, kl: float) -> None:
        """RLlib's rule, bounded so that the weight can come back from a long quiet spell."""
        if kl > 2 * self.settings.kl_target:
            self.kl_scale = min(self.kl_scale * 1.5, 1e6)
        elif kl < 0.5 * self.settings.kl_target:
            self.kl_scale = max(self.kl_scale * 0.5, 1e-6)

    @classmethod
    def has_fused_loss(cls) -> bool:
        return cls.loss is PPOLearner.loss and cls.forward is PPOLearner.forward

    def gradients(self, batch: Columns) -> Gradients:
        return FusedGradients(self, batch) if self.kernels else super().gradients(batch)

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | {"curr_kl_coeff": self.kl_coeff}

    def get_state(self) -> State:
        return {**super().get_state(), "kl": [self.settings.kl_coeff, self.kl_scale]}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._resume_kl(*state["kl"])

    def adopt(self, assignment: Assignment) -> None:
        before = self.settings.kl_coeff
        super().adopt(assignment)
        self._resume_kl(before, self.kl_scale)

    def _resume_kl(self, adapted_from: float, scale: float) -> None:
        """A changed `kl_coeff` takes effect as it is, and adapts from there."""
        self.kl_scale = scale if adapted_from == self.settings.kl_coeff else 1.0


class FusedGradients:
    """The gradients of `PPOLearner.loss`, from one kernel call for each minibatch."""

    def __init__(self, learner: PPOLearner, batch: Columns) -> None:
        def matrix(column: Array) -> Array:
            return np.ascontiguousarray(column, np.float32).reshape(len(column), -1)

        network, own = learner.network, learner.settings
        layers, (policy_head, _) = layer_table(network, network.policy_path, network.value_path)
        sizes = network.layout.choice_sizes
        targets = [batch[name] for name in ("action_logp", "advantages", "value_targets")]
        coefficients = [learner.clip, own.vf_clip_param or math.inf, own.vf_loss_coeff]
        self._totals, self._count = np.zeros(len(fused.METRICS)), 0
        self._arguments = (
            network.weights,
            learner.optimiser.gradient,
            layers,
            policy_head,
            -1 if network.log_std is None else network.offset_of(network.log_std),
            sizes,
            workspace(layers, own.minibatch_size),
            matrix(batch["obs"]),
            matrix(batch["actions"]),
            log_softmax(matrix(batch["action_dist_inputs"]), sizes),
            matrix(np.stack(targets, axis=1)),
            np.array([*coefficients, learner.entropy_coeff, learner.kl_coeff]),
            self._totals,
        )

    def compute(self, rows: Array) -> float:
        self._count += 1
        return fused.ppo_gradient(*self._arguments, rows)

    def take_metrics(self) -> dict[str, float]:
        means = dict(zip(fused.METRICS, (self._totals / self._count).tolist(), strict=True))
        self._totals[:] = self._count = 0
        return means


class PPOConfig(AlgorithmConfig):
    algorithm = "PPO"
    settings_class = PPOSettings
    default_learner = PPOLearner
