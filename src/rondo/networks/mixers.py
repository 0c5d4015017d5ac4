"""Mixers, which join the Q-values of a team's agents into the team's."""

import torch
from torch import Tensor, nn

from rondo.networks.dense import DenseStack

_HYPERNETWORK_WIDTH = 64


class MonotonicMixer(nn.Module):
    """QMIX's mixer: a hidden layer over the agents' Q-values, with weights that hypernetworks
    compute from the joint input. No weight is negative, so the team's best action is each agent's.
    """

    def __init__(self, joint_size: int, members: int, width: int) -> None:
        super().__init__()

        def hypernetwork(hidden: list[int], outputs: int) -> DenseStack:
            return DenseStack(joint_size, hidden, "relu", False).add(outputs, "linear", None)

        self.first_weights = hypernetwork([_HYPERNETWORK_WIDTH], members * width)
        self.first_bias = hypernetwork([], width)
        self.second_weights = hypernetwork([_HYPERNETWORK_WIDTH], width)
        self.second_bias = hypernetwork([width], 1)

    def forward(self, joint: Tensor, q: Tensor) -> Tensor:
        """The team's value for each row, from `q` of shape (rows, members)."""
        weights = self.first_weights(joint).abs().view(*q.shape, -1)
        hidden = nn.functional.elu((q[:, :, None] * weights).sum(1) + self.first_bias(joint))
        mixed = (hidden * self.second_weights(joint).abs()).sum(1)
        return torch.add(mixed, self.second_bias(joint)[:, 0])
