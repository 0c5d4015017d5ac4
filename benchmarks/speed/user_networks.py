"""Networks in plain torch, as a user would write them."""

from typing import Any

from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

import rondo


class NormalisedEncoder(nn.Module):
    """Two layers of 64, each with `LayerNorm` and tanh."""

    output_size = 64

    def __init__(self, observation_space: Box, model_config: dict[str, Any]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(observation_space.shape[0], 64),
            nn.LayerNorm(64),
            nn.Tanh(),
            nn.Linear(64, 64),
            nn.LayerNorm(64),
            nn.Tanh(),
        )

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(obs)


class ResidualModule(rondo.Module):
    """A whole network: one residual block, shared by the policy's head and the value's."""

    def __init__(
        self, observation_space: Box, action_space: Discrete, model_config: dict[str, Any]
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(observation_space.shape[0], 48)
        self.norm, self.up, self.down = nn.LayerNorm(48), nn.Linear(48, 96), nn.Linear(96, 48)
        self.policy_head, self.value_head = nn.Linear(48, int(action_space.n)), nn.Linear(48, 1)

    def forward(self, obs: Tensor, state: None) -> dict[str, Tensor]:
        features = self.embed(obs)
        features = features + self.down(self.up(self.norm(features)).relu())
        return {"logits": self.policy_head(features), "value": self.value_head(features).squeeze(1)}
