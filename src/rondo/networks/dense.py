"""Stacks of dense layers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
    "silu": nn.functional.silu,
    "swish": nn.functional.silu,
    "linear": nn.Identity().forward,
}


class Dense(nn.Linear):
    """A linear layer and its activation. With a `gain` it starts orthogonal and without bias,
    which suits policy gradients (Andrychowicz et al. 2021, arXiv:2006.05990)."""

    def __init__(self, inputs: int, width: int, activation: str, gain: float | None) -> None:
        super().__init__(inputs, width)
        self.activation = activation
        if gain is not None:
            nn.init.orthogonal_(self.weight, gain)
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """The activations."""
        return ACTIVATIONS[self.activation](nn.functional.linear(input, self.weight, self.bias))


class DenseStack(nn.Sequential):
    """Dense layers of the given widths, each with the activation. `output_size` is the last."""

    def __init__(
        self, inputs: int, widths: Sequence[int], activation: str, orthogonal: bool = True
    ) -> None:
        super().__init__()
        self.output_size = inputs
        for width in widths:
            self.add(width, activation, math.sqrt(2) if orthogonal else None)

    def add(self, width: int, activation: str, gain: float | None) -> "DenseStack":
        """Append a layer, and return the stack."""
        self.append(Dense(self.output_size, width, activation, gain))
        self.output_size = width
        return self
