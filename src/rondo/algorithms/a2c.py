"""Advantage actor-critic, the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783): one
gradient step on each batch."""

from typing import Any, TypeVar

from torch import Tensor

from rondo.config.typed import A2CBuilder
from rondo.learning.on_policy import ActorCriticLearner, ActorCriticSettings
from rondo.maths.trees import Columns
from rondo.networks.recurrent import unpad


class A2CSettings(ActorCriticSettings):
    """The settings of A2C."""

    defaults = {
        "lr": 2e-3,
        "grad_clip": 0.5,
        "train_batch_size": 256,
        "num_envs_per_env_runner": 16,
        "entropy_coeff": 0.01,
        "min_sample_timesteps_per_iteration": 2048,
    }


S = TypeVar("S", bound=A2CSettings)


class A2CLearner(ActorCriticLearner[S]):
    """The learner of A2C."""

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The policy gradient's loss, plus the critic's squared error, less the entropy bonus."""
        distribution, values = self.forward(batch)
        batch = unpad(batch, ("actions", "advantages", "value_targets"))
        policy_loss = -(distribution.log_prob(batch["actions"]) * batch["advantages"]).mean()
        vf_loss = (values - batch["value_targets"]).square().mean()
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss - self.entropy_coeff * entropy
        return loss, {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy}


class A2CConfig(A2CBuilder):
    """The config of advantage actor-critic: one gradient step on each batch."""

    algorithm = "A2C"
    settings_class = A2CSettings
    default_learner = A2CLearner
