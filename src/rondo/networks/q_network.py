"""The network of Q-learning."""

import numpy as np
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.default_modules import QModule
from rondo.networks.policy_network import PolicyNetwork

_OVERWHELMING = 1e20  # Above any Q-value, and far below the penalty on a masked action.


class QNetwork(PolicyNetwork):
    """The network of a module that gives `q_values`. `exploration` is epsilon."""

    policy_output = "q_values"

    def __init__(
        self, observations: Space, layout: ActionLayout, settings: Settings, dueling: bool = False
    ) -> None:
        module = self.make_module(QModule, observations, layout, settings, dueling=dueling)
        super().__init__(layout, module)
        # The Huber loss flattens errors beyond the scale, which must not hide rare large rewards.
        self.reward_normaliser.power = 4

    def forward(self, obs: Tree) -> Tensor:
        """The Q-values, of shape (rows, actions)."""
        q: Tensor = self.outputs({"obs": obs})["q_values"]
        return q * self.reward_normaliser.scale

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Epsilon-greedy: in some rows, noise that drowns the Q-values picks any legal action."""
        draws = generator.random((rows, 1 + self.layout.num_logits))
        return draws[:, 1:] * np.where(
            draws[:, :1] < self.exploration, _OVERWHELMING, self.least_noise
        )
