"""Noisy layers, with factorised Gaussian noise (Fortunato et al. 2018, arXiv:1706.10295)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn

from rondo.errors import ConfigError
from rondo.networks.dense import ACTIVATIONS, Dense

_generator = ContextVar[np.random.Generator | None]("noise", default=None)


@contextmanager
def drawing_noise(generator: np.random.Generator | None) -> Iterator[None]:
    """A block in which each call of a noisy layer draws new noise. Elsewhere they have none."""
    token = _generator.set(generator)
    try:
        yield
    finally:
        _generator.reset(token)


class NoisyLinear(nn.Module):
    """A linear layer whose weights are `weight + weight_sigma * noise`, and likewise its bias. It
    takes over the parameters of `layer`, and its activation if it has one."""

    def __init__(self, layer: nn.Linear, sigma0: float) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.activation = layer.activation if isinstance(layer, Dense) else "linear"
        self.weight, self.bias = layer.weight, layer.bias
        sigma = sigma0 / math.sqrt(layer.in_features)
        self.weight_sigma, self.bias_sigma = (
            None if mean is None else nn.Parameter(torch.full_like(mean, sigma))
            for mean in (layer.weight, layer.bias)
        )

    def forward(self, input: Tensor) -> Tensor:
        """The activations. All rows of one call share the noise."""
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if (generator := _generator.get()) is not None:
            normal = generator.standard_normal(self.in_features + self.out_features, np.float32)
            noise = torch.from_numpy(np.copysign(np.sqrt(abs(normal)), normal)).to(weight.device)
            by_input, by_output = noise[: self.in_features], noise[self.in_features :]
            weight = weight + self.weight_sigma * torch.outer(by_output, by_input)
            if bias is not None:
                bias = bias + self.bias_sigma * by_output
        return ACTIVATIONS[self.activation](nn.functional.linear(input, weight, bias))


def add_noise_to(module: nn.Module, sigma0: float) -> None:
    """Put a noisy layer in the place of each linear one that is trained.

    Raises:
        ConfigError: the module has none.
    """
    made: dict[nn.Module, NoisyLinear] = {}  # A layer may be in several places.
    for parent in list(module.modules()):
        for name, layer in list(parent._modules.items()):
            # A user's own subclass may compute something else.
            is_linear = isinstance(layer, Dense) or type(layer) is nn.Linear
            if is_linear and isinstance(layer, nn.Linear) and layer.weight.requires_grad:
                setattr(parent, name, made.setdefault(layer, NoisyLinear(layer, sigma0)))
    if not made:
        raise ConfigError(
            f"noisy=True adds noise to nn.Linear layers, and {type(module).__name__} trains none. "
            "Give it one, or explore by epsilon."
        )
