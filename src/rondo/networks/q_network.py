"""The networks of Q-learning."""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Columns, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.default_modules import QModule
from rondo.networks.module import Outputs
from rondo.networks.noisy import add_noise_to, drawing_noise
from rondo.networks.policy_network import PolicyNetwork

_OVERWHELMING = 1e20  # Above any Q-value, and far below the penalty on a masked action.


def epsilon_noise(
    network: PolicyNetwork, generator: np.random.Generator, rows: int, epsilon: float
) -> Array:
    """Noise for a network's options that makes each choice random with the chance `epsilon`."""
    layout = network.layout
    draws = generator.random((rows, layout.num_choices + layout.num_logits))
    is_random = draws[:, : layout.num_choices] < epsilon
    if layout.num_choices > 1:
        is_random = is_random.repeat(layout.choice_sizes, axis=1)
    return draws[:, layout.num_choices :] * np.where(is_random, _OVERWHELMING, network.least_noise)


class QNetwork(PolicyNetwork):
    """The network of a module that gives `q_values`. `exploration` is epsilon."""

    policy_output = "q_values"

    def __init__(
        self,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        dueling: bool = False,
        atoms: int = 1,
    ) -> None:
        module = self.make_module(
            QModule, observations, layout, settings, dueling=dueling, atoms=atoms
        )
        super().__init__(layout, module)
        # The Huber loss flattens errors beyond the scale, which must not hide rare large rewards.
        self.reward_normaliser.power = 4

    def forward(self, obs: Tree) -> Tensor:
        """The Q-values, of shape (rows, options)."""
        return self.policy_outputs(obs) * self.reward_normaliser.scale

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Epsilon-greedy noise. Where it far exceeds the Q-values, a random legal option wins."""
        return epsilon_noise(self, generator, rows, self.exploration)


class RainbowNetwork(QNetwork):
    """A Q-network that is categorical, or has noisy layers, or both.

    Args:
        support: the returns, in the env's units, over which the module's `q_logits` give a
            distribution for each option. None is for a module that gives `q_values`.
        sigma0: the first size of the noise in the dense layers, or None for no noise.
    """

    def __init__(
        self,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        dueling: bool,
        support: Tensor | None,
        sigma0: float | None,
    ) -> None:
        atoms = 1 if support is None else len(support)
        super().__init__(observations, layout, settings, dueling, atoms)
        self.support: Tensor | None
        self.register_buffer("support", support)
        self.policy_output = "q_values" if support is None else "q_logits"
        self.is_noisy = sigma0 is not None
        if sigma0 is not None:
            add_noise_to(self.module, sigma0)

    def policy_shapes(self, rows: int) -> list[list[int]]:
        """(rows, options), and then the atoms if there are any."""
        atoms = () if self.support is None else self.support.shape
        return [[rows, self.layout.num_logits, *atoms]]

    def expected(self, logits: Tensor) -> Tensor:
        """The mean return of each distribution, from logits whose last axis has the atoms."""
        assert self.support is not None
        return logits.softmax(-1) @ self.support

    def forward(self, obs: Tree) -> Tensor:
        """The Q-values, of shape (rows, options)."""
        if self.support is None:
            return super().forward(obs)
        return self.expected(self.policy_outputs(obs))

    def policy_of(self, outputs: Outputs) -> Any:
        """Numbers that rank the options as their Q-values do."""
        given = outputs[self.policy_output]
        return given if self.support is None else self.expected(given)

    @property
    def least_noise(self) -> float:
        """A negligible scale of noise. It is never 0, since the noise seeds the noisy layers."""
        return 1e-30

    def sample_actions(
        self, observed: Columns, noise: Array, device: torch.device | None = None
    ) -> Columns:
        """`PolicyNetwork.sample_actions`, with new noise in the layers at each exploring step."""
        is_drawn = self.is_noisy and noise.any()
        generator = np.random.default_rng(zlib.crc32(noise.tobytes())) if is_drawn else None
        with drawing_noise(generator):
            return super().sample_actions(observed, noise, device)
