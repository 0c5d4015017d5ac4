"""Forward and backward passes through the kernels, for losses whose slopes are written by hand."""

import numpy as np

from rondo.kernels import dense
from rondo.maths.trees import Array
from rondo.networks.dense import Path, layer_table
from rondo.networks.flat import FlatModule

_NO_GRADIENT = np.zeros(0, np.float32)


class DensePass:
    """One path of dense layers. It remembers its last forward pass, and reuses its memory."""

    def __init__(self, module: FlatModule, path: Path) -> None:
        self._weights, self._layers = module.weights, layer_table(module, path)[0]
        self._inputs = self._work = np.zeros((0, 0), np.float32)

    def __call__(self, inputs: Array) -> Array:
        """The outputs, as a view that the next call overwrites."""
        if len(inputs) != len(self._inputs):
            self._work = dense.workspace(self._layers, len(inputs))
        self._inputs = np.ascontiguousarray(inputs, np.float32)
        dense.forward(self._weights, self._layers, self._inputs, self._work)
        return self._plane(dense.OUTPUTS, -1)

    def backward(self, slopes: Array, gradient: Array) -> None:
        """From the slopes of the outputs, write this path's part of the module's gradient."""
        self._plane(dense.SLOPES, -1)[:] = slopes
        dense.backward(self._weights, self._layers, self._inputs, self._work, gradient)

    def input_slopes(self, slopes: Array, count: int) -> Array:
        """From the slopes of the outputs, those of the last `count` inputs."""
        self.backward(slopes, _NO_GRADIENT)
        start, width, inputs = self._layers[0, [dense.MATRIX, dense.WIDTH, dense.INPUTS]]
        matrix = self._weights[start : start + width * inputs].reshape(width, inputs)
        return dense.multiply(self._plane(dense.SLOPES, 0), matrix[:, -count:].copy())

    def _plane(self, plane: int, layer: int) -> Array:
        rows, entry = len(self._inputs), self._layers[layer]
        start = rows * entry[dense.OFFSET]
        return self._work[plane, start : start + rows * entry[dense.WIDTH]].reshape(rows, -1)
