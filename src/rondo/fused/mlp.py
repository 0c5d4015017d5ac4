"""Stacks of dense layers, described for the kernels and run through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from rondo.errors import ConfigError
from rondo.fused.flat_parameters import flat_weights, offset_of
from rondo.fused.kernels import activations, dense
from rondo.maths.trees import Array
from rondo.networks.dense import Dense
from rondo.networks.normalisers import NO_TRANSFORM

_NO_GRADIENT = np.zeros(0, np.float32)
Path = Sequence[nn.Module]  # The modules from the observation to one output, in order.


def require_width(what: str, found: int, expected: int) -> None:
    """Refuse sizes that would take a kernel outside its arrays. Kernels do not test indices."""
    if found != expected:
        raise ConfigError(f"{what} has {found} numbers, where the network needs {expected}.")


def layer_table(weights: Array, *paths: Path) -> tuple[Array, list[int]]:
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
                if source != dense.OBSERVATION:
                    require_width("A layer's input", rows[source][dense.WIDTH], layer.in_features)
                row = np.zeros(8, np.int64)
                row[dense.SOURCE], row[dense.OFFSET] = source, offset
                row[dense.INPUTS], row[dense.WIDTH] = layer.in_features, len(layer.weight)
                row[dense.MATRIX] = offset_of(layer.weight, weights)
                row[dense.BIAS] = offset_of(layer.bias, weights)
                row[dense.ACTIVATION] = activations.CODES[layer.activation]
                row_of[layer] = len(rows)
                rows.append(row)
                offset += len(layer.weight)
            source = row_of[layer]
        ends.append(source)
    return np.array(rows), ends


def transform_of(network: Any) -> Array:
    """The argument of `standardise` for a dense network's inputs. It changes in place."""
    normaliser = network.obs_normaliser
    return NO_TRANSFORM if normaliser is None else normaliser.transforms[0]


class DensePass:
    """One path of dense layers. It remembers its last forward pass, and reuses its memory."""

    def __init__(self, module: nn.Module, path: Path) -> None:
        self._weights = flat_weights(module)
        self._layers = layer_table(self._weights, path)[0]
        self._inputs = self._work = np.zeros((0, 0), np.float32)

    def __call__(self, inputs: Array) -> Array:
        """The outputs, as a view that the next call overwrites."""
        require_width("A layer's input", inputs.shape[1], self._layers[0, dense.INPUTS])
        if len(inputs) != len(self._inputs):
            self._work = dense.workspace(self._layers, len(inputs))
        self._inputs = np.ascontiguousarray(inputs, np.float32)
        dense.forward(self._weights, self._layers, self._inputs, self._work)
        return self._plane(dense.OUTPUTS, -1)

    def backward(self, grads: Array, gradient: Array) -> None:
        """From the gradients of the outputs, write this path's part of the module's gradient."""
        self._plane(dense.GRADS, -1)[:] = grads
        dense.backward(self._weights, self._layers, self._inputs, self._work, gradient)

    def input_grads(self, grads: Array, count: int) -> Array:
        """From the gradients of the outputs, those of the last `count` inputs."""
        self.backward(grads, _NO_GRADIENT)
        start, width, inputs = self._layers[0, [dense.MATRIX, dense.WIDTH, dense.INPUTS]]
        matrix = self._weights[start : start + width * inputs].reshape(width, inputs)
        return dense.multiply(self._plane(dense.GRADS, 0), matrix[:, -count:].copy())

    def _plane(self, plane: int, layer: int) -> Array:
        rows, entry = len(self._inputs), self._layers[layer]
        start = rows * entry[dense.OFFSET]
        return self._work[plane, start : start + rows * entry[dense.WIDTH]].reshape(rows, -1)
