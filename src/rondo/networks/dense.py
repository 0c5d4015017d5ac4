"""Stacks of dense layers, and their description for the kernels."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rondo.kernels import activations, dense
from rondo.maths.trees import Array
from rondo.networks.flat import FlatModule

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
        return ACTIVATIONS[self.activation](nn.functional.linear(input, self.weight, self.bias))


class DenseStack(nn.Sequential):
    def __init__(
        self, inputs: int, widths: Sequence[int], activation: str, orthogonal: bool = True
    ) -> None:
        super().__init__()
        self.output_size = inputs
        for width in widths:
            self.add(width, activation, math.sqrt(2) if orthogonal else None)

    def add(self, width: int, activation: str, gain: float | None) -> "DenseStack":
        self.append(Dense(self.output_size, width, activation, gain))
        self.output_size = width
        return self


Path = Sequence[nn.Module]  # The modules from the observation to one output, in order.


def is_dense(path: Path) -> bool:
    return all(type(module) is DenseStack for module in path)


def layer_table(network: FlatModule, *paths: Path) -> tuple[Array, list[int]]:
    """The `layers` argument of the kernels, and the row at which each path ends."""
    row_of: dict[nn.Module, int] = {}
    rows: list[Array] = []
    ends, offset = [], 0
    for path in paths:
        source = dense.OBSERVATION
        for layer in (layer for stack in path for layer in stack.children()):
            assert isinstance(layer, Dense)
            if layer not in row_of:
                for earlier in rows:
                    earlier[dense.HAS_LATER_SIBLING] |= earlier[dense.SOURCE] == source
                row = np.zeros(8, np.int64)
                row[dense.SOURCE], row[dense.OFFSET] = source, offset
                row[dense.INPUTS], row[dense.WIDTH] = layer.in_features, layer.out_features
                row[dense.MATRIX] = network.offset_of(layer.weight)
                row[dense.BIAS] = network.offset_of(layer.bias)
                row[dense.ACTIVATION] = activations.CODES[layer.activation]
                row_of[layer] = len(rows)
                rows.append(row)
                offset += layer.out_features
            source = row_of[layer]
        ends.append(source)
    return np.array(rows), ends
