"""The actor of the deterministic policy gradient algorithms."""

import numpy as np
import torch
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.default_modules import ActorModule
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_network import epsilon_noise


class DeterministicActor(PolicyNetwork):
    """The network of a module whose `logits` are those of the choices and then the Box values
    before tanh. It explores by sampling its choices, and by adding Gaussian noise of deviation
    `exploration` to its values."""

    squashes_mean = True

    def __init__(self, observations: Space, layout: ActionLayout, settings: Settings) -> None:
        module = self.make_module(ActorModule, observations, layout, settings, deviations=False)
        super().__init__(layout, module)

    @property
    def policy_widths(self) -> tuple[int, ...]:
        """The width of the `logits`, which hold no deviations."""
        return (self.layout.width,)

    def forward(self, obs: Tree) -> Tensor:
        """The logits, and the values before tanh."""
        return self.policy_outputs(obs)

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Gumbel noise for the choices, and scaled Gaussian noise for the values."""
        noise = super().noise(generator, rows)
        noise[:, self.layout.num_logits :] *= self.exploration or self.least_noise
        return noise


class RelaxedActor(DeterministicActor):
    """MADDPG's actor, whose choices can pass gradients too. If its `exploration` is a deviation and
    an epsilon, its choices are epsilon-greedy and not sampled."""

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Noise for the choices, and then for the values."""
        if not isinstance(self.exploration, list):
            return super().noise(generator, rows)
        deviation, epsilon = self.exploration
        choices = epsilon_noise(self, generator, rows, epsilon)
        values = generator.standard_normal((rows, self.layout.num_values))
        return np.hstack([choices, values * (deviation or self.least_noise)])

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """Encoded actions with the best option of each choice. Gradients pass through values."""
        distribution = self.distribution(outputs, mask)
        parts = [
            torch.nn.functional.one_hot(logits.argmax(1), logits.shape[1]).float()
            for logits in distribution.logits
        ]
        return torch.cat([*parts, distribution.mean] if self.layout.num_values else parts, 1)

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
