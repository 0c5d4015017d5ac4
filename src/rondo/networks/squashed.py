"""SAC's actor."""

import math

import numpy as np
import torch
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.kernels.acting import HALF_LOG_2PI, LOG_STD_LIMIT
from rondo.maths.trees import Array, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.distributions import ActionDistribution
from rondo.networks.encoders import build_encoder, build_head
from rondo.networks.policy_network import PolicyNetwork


class SquashedActor(PolicyNetwork):
    """A categorical, or a Gaussian whose deviation depends on the state and whose samples pass
    through tanh."""

    squashes_sample = True

    def __init__(self, observations: Space, layout: ActionLayout, settings: Settings) -> None:
        super().__init__(layout)
        self.encoder = build_encoder(observations, settings)
        outputs = layout.width + layout.num_values
        self.policy_head = build_head(self.encoder, settings.network, outputs, gain=0.01)

    def forward(self, obs: Tree, mask: Tensor | None = None) -> ActionDistribution:
        """The distribution before tanh."""
        return self.distribution(self.policy_head(self.encoder(obs)), mask)


def squashed_sample(mean: Tensor, log_std: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) for u = mean + std * normal, and its log-density (Haarnoja et al. 2018):

        log p(a) = log N(u) - sum(log(1 - tanh(u)^2))

    The last term is written as 2 (log 2 - u - softplus(-2u)), which stays finite for large u.
    """
    unsquashed = mean + log_std.exp() * normal
    stretch = 2 * (math.log(2) - unsquashed - torch.nn.functional.softplus(-2 * unsquashed))
    return unsquashed.tanh(), (-0.5 * normal.square() - log_std - HALF_LOG_2PI - stretch).sum(1)


def squashed_arrays(outputs: Array, normal: Array) -> tuple[Array, Array]:
    """The same in NumPy, from the head's outputs: the means, and then the log deviations."""
    width = normal.shape[1]
    log_std = outputs[:, width:].clip(-LOG_STD_LIMIT, LOG_STD_LIMIT)
    unsquashed = outputs[:, :width] + np.exp(log_std) * normal
    stretch = 2 * (math.log(2) - unsquashed - np.logaddexp(0, -2 * unsquashed))
    return np.tanh(unsquashed), (-0.5 * normal**2 - log_std - HALF_LOG_2PI - stretch).sum(1)
