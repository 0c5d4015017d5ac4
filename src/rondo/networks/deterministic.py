"""The actor of the deterministic policy gradient algorithms."""

import numpy as np
import torch
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.encoders import build_encoder, build_head
from rondo.networks.policy_network import PolicyNetwork


class DeterministicActor(PolicyNetwork):
    """Logits for the choices, and values squashed by tanh. It explores by sampling its choices,
    and by adding Gaussian noise of deviation `exploration` to its values."""

    squashes_mean = True

    def __init__(self, observations: Space, layout: ActionLayout, settings: Settings) -> None:
        super().__init__(layout)
        model = settings.network
        self.encoder = build_encoder(observations, settings)
        self.policy_head = build_head(self.encoder, model, layout.width, gain=0.01)
        self.log_std = torch.zeros(layout.num_values)

    def forward(self, obs: Tree) -> Tensor:
        """The logits, and the values before tanh."""
        outputs: Tensor = self.policy_head(self.encoder(obs))
        return outputs

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        noise = super().noise(generator, rows)
        noise[:, self.layout.num_logits :] *= self.exploration
        return noise

    def relaxed(self, outputs: Tensor, mask: Tensor, gumbel: Tensor, temperature: float) -> Tensor:
        """Encoded actions that gradients pass through: each choice is a one-hot sample with the
        gradient of its Gumbel-softmax (Jang et al. 2017, arXiv:1611.01144)."""
        distribution, parts = self.distribution(outputs, mask), []
        for logits, noise in zip(distribution.logits, distribution.by_choice(gumbel), strict=True):
            soft = torch.softmax((logits + noise) / temperature, 1)
            hard = torch.nn.functional.one_hot(soft.argmax(1), soft.shape[1])
            parts.append(hard + soft - soft.detach())
        if self.layout.num_values:
            parts.append(distribution.mean)
        return torch.cat(parts, 1)
