"""Implicit Q-learning (Kostrikov et al. 2022, arXiv:2110.06169). It never values an action that the
data lacks: V is an upper expectile of Q over the logged actions, Q learns from V, and the policy
clones each action with a weight of exp(beta * its advantage).

Advantages are in units of their batch's deviation, so that one `beta` suits any rewards.
"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from rondo.algorithms.offline_critics import OfflineCriticLearner, OfflineCriticSettings
from rondo.config.fields import Fraction, NonNegative, setting
from rondo.config.typed import IQLBuilder
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns
from rondo.networks.actor_critic import ActorCritic
from rondo.networks.probing import example_outputs, require_output

_MAX_WEIGHT = 100.0


class IQLSettings(OfflineCriticSettings):
    """The settings of IQL."""

    expectile: Annotated[Fraction, Field(gt=0, lt=1)] = setting(
        0.8, "training", "0.5 values the logged policy; toward 1, the best logged actions."
    )
    beta: NonNegative | None = setting(
        None, "training", "How much advantages count; 0 clones. null is 3 for choices, 1 for Boxes."
    )

    network_class = ActorCritic


class IQLLearner(OfflineCriticLearner[IQLSettings]):
    """The learner of IQL. Its network is PPO's, whose value is V, so that PPO can go on from it."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        if (network := self.policy.network).is_custom:
            outputs = example_outputs(network, self.policy.env_to_module.output_space, None)
            require_output(network, outputs, "IQL", "value")
        self.make_critics()

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The sum of the losses of V, the critics and the policy. Each trains only its own part."""
        network, settings = self.network, self.settings
        with torch.no_grad():
            target_q = self.logged_values(self.target_critics, batch).amin(0)
            next_values = network.outputs({"obs": batch["next_obs"]}, "forward_value")["value"]
        outputs = network.outputs(batch)
        gaps = target_q - outputs["value"]
        asymmetry = torch.where(gaps > 0, settings.expectile, 1 - settings.expectile)
        vf_loss = (asymmetry * gaps**2).mean()
        qf_loss, metrics = self.td_loss(batch, self.logged_values(self.critics, batch), next_values)

        advantages = gaps.detach() / (gaps.detach().std(correction=0) + 1e-8)
        beta = (3 if network.layout.num_choices else 1) if settings.beta is None else settings.beta
        weights = (beta * advantages).clamp(max=math.log(_MAX_WEIGHT)).softmax(0)
        mask = batch["action_mask"] if network.layout.num_choices else None
        distribution = network.distribution(network.policy_of(outputs), mask)
        policy_loss = -(weights * distribution.log_prob(batch["actions"])).sum()
        metrics |= {"vf_loss": vf_loss, "policy_loss": policy_loss}
        return vf_loss + qf_loss + policy_loss, metrics


class IQLConfig(IQLBuilder):
    """The config of implicit Q-learning, from logged experience."""

    algorithm = "IQL"
    settings_class = IQLSettings
    default_learner = IQLLearner
