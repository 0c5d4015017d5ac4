"""Forward and backward passes over a tree of dense layers.

`weights` is the flat buffer that the torch module's parameters view. `layers` has a row for each
layer, after the row of the layer that feeds it, with the columns named below. `work` holds the
intermediate values of one batch, in four planes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.activations import activate, activation_backward
from rondo.maths.compiling import helper, kernel

SOURCE, INPUTS, WIDTH, MATRIX, BIAS, ACTIVATION, OFFSET, HAS_LATER_SIBLING = range(8)
SUMS, OUTPUTS, GRADS, SCRATCH = range(4)
OBSERVATION = -1  # The SOURCE of a first layer.
_THIN = 2  # With no more units, BLAS spends longer arranging a product than computing it.


@kernel
def workspace(layers: NDArray[Any], rows: int) -> NDArray[Any]:
    """An empty `work` for batches of up to so many rows."""
    return np.empty((4, rows * (layers[-1, OFFSET] + layers[-1, WIDTH])), np.float32)


@helper
def flat(work: NDArray[Any], plane: int, layer: NDArray[Any], rows: int) -> NDArray[Any]:
    """One layer's part of a plane of `work`, as a vector."""
    start = rows * layer[OFFSET]
    values: NDArray[Any] = work[plane][start : start + rows * layer[WIDTH]]
    return values


@helper
def grid(work: NDArray[Any], plane: int, layer: NDArray[Any], rows: int) -> NDArray[Any]:
    """The same part, as a matrix of (rows, units)."""
    return flat(work, plane, layer, rows).reshape(rows, layer[WIDTH])


@helper
def _matrix(buffer: NDArray[Any], layer: NDArray[Any]) -> NDArray[Any]:
    size = layer[WIDTH] * layer[INPUTS]
    return buffer[layer[MATRIX] : layer[MATRIX] + size].reshape(layer[WIDTH], layer[INPUTS])


@kernel
def forward(
    weights: NDArray[Any], layers: NDArray[Any], obs: NDArray[Any], work: NDArray[Any]
) -> None:
    """Write every layer's OUTPUTS into `work`."""
    rows = len(obs)
    for index in range(len(layers)):
        layer = layers[index]
        source = layer[SOURCE]
        inputs = obs if source == OBSERVATION else grid(work, OUTPUTS, layers[source], rows)
        sums, matrix = grid(work, OUTPUTS, layer, rows), _matrix(weights, layer)
        bias = weights[layer[BIAS] : layer[BIAS] + layer[WIDTH]]
        if len(bias) <= _THIN and matrix.shape[1] >= 32:
            for unit in range(len(bias)):
                for row in range(rows):
                    total = bias[unit]
                    for i in range(matrix.shape[1]):
                        total += inputs[row, i] * matrix[unit, i]
                    sums[row, unit] = total
        else:
            if rows == 1:
                np.dot(matrix, inputs[0], sums[0])
            else:
                np.dot(inputs, matrix.T, sums)
            for row in range(rows):
                for unit in range(len(bias)):
                    sums[row, unit] += bias[unit]
        activate(layer[ACTIVATION], flat(work, OUTPUTS, layer, rows), flat(work, SUMS, layer, rows))


@kernel
def backward(
    weights: NDArray[Any],
    layers: NDArray[Any],
    obs: NDArray[Any],
    work: NDArray[Any],
    gradient: NDArray[Any],
) -> None:
    """Write the layers' part of `gradient`, given the GRADS of the layers that feed no other.
    With an empty `gradient`, only carry the GRADS back."""
    rows, ones = len(obs), np.ones(len(obs), np.float32)
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        activation_backward(
            layer[ACTIVATION],
            flat(work, SUMS, layer, rows),
            flat(work, OUTPUTS, layer, rows),
            flat(work, GRADS, layer, rows),
        )
        grads = grid(work, GRADS, layer, rows)
        source, is_thin = layers[layer[SOURCE]], layer[WIDTH] <= _THIN
        if len(gradient):
            bias = gradient[layer[BIAS] : layer[BIAS] + layer[WIDTH]]
            inputs = obs if layer[SOURCE] == OBSERVATION else grid(work, OUTPUTS, source, rows)
            np.dot(ones, grads, bias)
            if is_thin:
                for unit in range(len(bias)):
                    np.dot(grads[:, unit].copy(), inputs, _matrix(gradient, layer)[unit])
            else:
                np.dot(grads.T, inputs, _matrix(gradient, layer))
        if layer[SOURCE] == OBSERVATION:
            continue
        plane = SCRATCH if layer[HAS_LATER_SIBLING] else GRADS
        np.dot(grads, _matrix(weights, layer), grid(work, plane, source, rows))
        if layer[HAS_LATER_SIBLING]:
            total, share = flat(work, GRADS, source, rows), flat(work, SCRATCH, source, rows)
            for i in range(total.size):
                total[i] += share[i]


@kernel
def predict(weights: NDArray[Any], layers: NDArray[Any], obs: NDArray[Any]) -> NDArray[Any]:
    """The last layer's outputs, in blocks of rows that stay in the cache."""
    last, block = layers[-1], 256
    work = workspace(layers, min(len(obs), block))
    result = np.empty((len(obs), last[WIDTH]), np.float32)
    for start in range(0, len(obs), block):
        part = obs[start : start + block]
        forward(weights, layers, part, work)
        outputs = grid(work, OUTPUTS, last, len(part))
        for row in range(len(part)):
            for unit in range(last[WIDTH]):
                result[start + row, unit] = outputs[row, unit]
    return result


@kernel
def multiply(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """NumPy's own product would wake the threads of a second BLAS."""
    product: NDArray[Any] = np.dot(left, right)
    return product


@helper
def gather(table: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """A copy of some rows of a matrix."""
    picked = np.empty((len(rows), table.shape[1]), np.float32)
    for row in range(len(rows)):
        source = rows[row]
        for column in range(table.shape[1]):
            picked[row, column] = table[source, column]
    return picked
