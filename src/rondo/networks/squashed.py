"""SAC's actor."""

import math

import torch
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.constants import HALF_LOG_2PI
from rondo.maths.trees import Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.default_modules import ActorModule
from rondo.networks.distributions import ActionDistribution
from rondo.networks.policy_network import PolicyNetwork


class SquashedActor(PolicyNetwork):
    """SAC's policy network: a categorical, or a tanh-squashed Gaussian whose deviation depends on
    the state."""

    squashes_sample = True

    def __init__(self, observations: Space, layout: ActionLayout, settings: Settings) -> None:
        super().__init__(layout, self.make_module(ActorModule, observations, layout, settings))

    def forward(self, obs: Tree, mask: Tensor | None = None) -> ActionDistribution:
        """The distribution before tanh."""
        distribution: ActionDistribution = self.distribution(self.policy_outputs(obs), mask)
        return distribution


def squashed_sample(mean: Tensor, log_std: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) for u = mean + std * normal, and its log-density (Haarnoja et al. 2018):

        log p(a) = log N(u) - sum(log(1 - tanh(u)^2))

    The last term is written as 2 (log 2 - u - softplus(-2u)), which stays finite for large u.
    """
    unsquashed = mean + log_std.exp() * normal
    stretch = 2 * (math.log(2) - unsquashed - torch.nn.functional.softplus(-2 * unsquashed))
    return unsquashed.tanh(), (-0.5 * normal.square() - log_std - HALF_LOG_2PI - stretch).sum(1)
