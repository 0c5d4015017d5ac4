"""Advantage actor-critic, the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783): one
gradient step on each batch."""

from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from rondo.algorithms.on_policy import ActorCriticLearner, ActorCriticSettings
from rondo.config.builder import AlgorithmConfig
from rondo.maths.trees import Columns
from rondo.networks.recurrent import counted_rows


class A2CSettings(ActorCriticSettings):
    defaults = {
        "lr": 2e-3,
        "grad_clip": 0.5,
        "train_batch_size": 256,
        "num_envs_per_env_runner": 16,
        "entropy_coeff": 0.01,
        "min_sample_timesteps_per_iteration": 2048,
    }


OwnSettings = TypeVar("OwnSettings", bound=A2CSettings)


class A2CLearner(ActorCriticLearner[OwnSettings]):
    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        distribution, values = self.forward(batch)
        batch = counted_rows(batch, ("actions", "advantages", "value_targets"))
        policy_loss = -(distribution.log_prob(batch["actions"]) * batch["advantages"]).mean()
        vf_loss = (values - batch["value_targets"]).square().mean()
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss - self.entropy_coeff * entropy
        return loss, {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy}

    def update(self, batch: Columns) -> None:
        gradients = self.shared_gradients(batch)
        norm = self.apply_gradients(gradients.compute(np.arange(len(batch["loss_mask"]))))
        self.metrics[self.policy_id].add({**gradients.take_metrics(), "grad_norm": norm})


class A2CConfig(AlgorithmConfig):
    algorithm = "A2C"
    settings_class = A2CSettings
    default_learner = A2CLearner
