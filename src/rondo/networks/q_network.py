"""DQN's network."""

import numpy as np
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.encoders import build_encoder, build_head
from rondo.networks.policy_network import PolicyNetwork

_OVERWHELMING = 1e20  # Above any Q-value, and far below the penalty on a masked action.


class QNetwork(PolicyNetwork):
    """With `dueling` (Wang et al. 2016, arXiv:1511.06581), Q = V + A - mean(A). Acting needs only
    A, which ranks the actions as Q does. `exploration` is epsilon."""

    def __init__(
        self, observations: Space, layout: ActionLayout, settings: Settings, dueling: bool
    ) -> None:
        super().__init__(layout)
        model = settings.network
        self.encoder = build_encoder(observations, settings)
        self.policy_head = build_head(self.encoder, model, layout.num_logits)
        self.value_head = build_head(self.encoder, model, 1) if dueling else None

    def forward(self, obs: Tree) -> Tensor:
        features = self.encoder(obs)
        q: Tensor = self.policy_head(features)
        if self.value_head is not None:
            q = self.value_head(features) + q - q.mean(1, keepdim=True)
        return q

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Epsilon-greedy: in some rows, noise that drowns the Q-values picks any legal action."""
        draws = generator.random((rows, 1 + self.layout.num_logits))
        return draws[:, 1:] * (_OVERWHELMING * (draws[:, :1] < self.exploration))
