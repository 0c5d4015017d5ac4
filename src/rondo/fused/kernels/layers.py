"""A network as a program of layers, run forward and back.

A *tile* holds LANES rows of a batch: one vector for each *feature*, which is any number that the
network reads or computes. Tiles lie end to end. `values` holds the features, and `grads`, in the
same layout, the loss's gradient with respect to each. `weights` is the flat buffer that the torch
module's parameters view, and `gradient` has its layout.

A program is a matrix of integers: a header, and then a row for each layer, in order.
"""

from typing import Any

import numpy as np
from numba import types

from rondo.fused.kernels.activations import clamp, exp, normal_cdf, normal_density, sigmoid, tanh
from rondo.fused.kernels.products import add_outer_product, add_product
from rondo.fused.kernels.vectors import (
    LANES,
    POINTER,
    Pointer,
    add_to,
    at,
    full,
    inlined,
    load,
    returning,
    sqrt,
    store,
    total,
    where,
)
from rondo.maths.compiling import c_function, helper

# The header. A tile starts with the inputs and then the state. The next state follows the outputs.
# FORWARD and BACKWARD are the addresses of those functions in this process.
FEATURES, INPUTS, STATE, OUTPUT_AT, OUTPUTS, LAYERS, FORWARD, BACKWARD = range(8)
# A layer writes WIDTH features from TARGET on, and reads those at A and at B. An operand of width 1
# is broadcast. MATRIX and BIAS are places in `weights`, or -1. C and D are the bits of two floats.
# IS_FIRST says that A comes from the inputs alone. TARGET may be A.
KIND, TARGET, WIDTH, A, A_WIDTH, B, B_WIDTH, MATRIX, BIAS, C, D, IS_FIRST = range(COLUMNS := 12)
(
    LINEAR,  # MATRIX a + BIAS
    NORM,  # LayerNorm, with epsilon C. The mean and the inverse deviation follow its output.
    PARAMETER,  # BIAS, in every row
    SUM,  # of a's features
    AFFINE,  # C a + D
    ADD,  # a + C b
    MULTIPLY,
    CLAMP,  # between C and D
    TANH,
    SIGMOID,
    RELU,  # with the slope C below 0
    ELU,
    NORMAL_CDF,
) = range(13)
_INTEGERS = types.CPointer(types.int64)


@returning(_INTEGERS)
def _row_of(builder: Any, program: Any, start: Any) -> Any:
    return builder.gep(program, [start])


@inlined
def _float(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@helper
def _forward_tile(layer: Pointer, weights: Pointer, values: Pointer) -> None:
    kind, width, inputs = layer[KIND], layer[WIDTH], layer[A_WIDTH]
    y, a = at(values, layer[TARGET] * LANES), at(values, layer[A] * LANES)
    b, matrix, bias = at(values, layer[B] * LANES), layer[MATRIX], layer[BIAS]
    a_step, b_step = np.int64(inputs > 1), np.int64(layer[B_WIDTH] > 1)
    c, d = _float(layer[C]), _float(layer[D])
    if kind in (LINEAR, PARAMETER):
        for i in range(width):
            store(y, i, weights[bias + i] if bias >= 0 else np.float32(0))
    elif kind in (NORM, SUM):
        summed = full(0)
        for i in range(inputs):
            summed += load(a, i)
        store(y, 0, summed)
        if kind == SUM:
            return
        mean, squares = summed / width, full(0)
        for i in range(width):
            squares += (load(a, i) - mean) * (load(a, i) - mean)
        scale = 1.0 / sqrt(squares / width + c)
        for i in range(width):
            x = (load(a, i) - mean) * scale
            x = x * weights[matrix + i] if matrix >= 0 else x
            store(y, i, x + weights[bias + i] if bias >= 0 else x)
        store(y, width, mean)
        store(y, width + 1, scale)
    elif kind == AFFINE:
        for i in range(width):
            store(y, i, load(a, i * a_step) * c + d)
    elif kind == ADD:
        for i in range(width):
            store(y, i, load(a, i * a_step) + load(b, i * b_step) * c)
    elif kind == MULTIPLY:
        for i in range(width):
            store(y, i, load(a, i * a_step) * load(b, i * b_step))
    elif kind == CLAMP:
        for i in range(width):
            store(y, i, clamp(load(a, i), c, d))
    elif kind == TANH:
        for i in range(width):
            store(y, i, tanh(load(a, i)))
    elif kind == SIGMOID:
        for i in range(width):
            store(y, i, sigmoid(load(a, i)))
    elif kind == RELU:
        for i in range(width):
            x = load(a, i)
            store(y, i, where(x < 0.0, x * c, x))
    elif kind == ELU:
        for i in range(width):
            x = load(a, i)
            store(y, i, where(x > 0.0, x, exp(x) - 1.0))
    elif kind == NORMAL_CDF:
        for i in range(width):
            store(y, i, normal_cdf(load(a, i)))


def forward(program: Pointer, weights: Pointer, values: Pointer, tiles: int) -> None:
    """Compute every feature of some tiles from their inputs and state."""
    features = program[FEATURES]
    for row in range(1, program[LAYERS] + 1):
        layer = _row_of(program, row * COLUMNS)
        for tile in range(tiles):
            _forward_tile(layer, weights, at(values, tile * features * LANES))
        if layer[KIND] == LINEAR:
            y, a = at(values, layer[TARGET] * LANES), at(values, layer[A] * LANES)
            matrix, inputs = at(weights, layer[MATRIX]), layer[A_WIDTH]
            add_product(y, a, tiles, features, matrix, layer[WIDTH], inputs, inputs, 1)


@helper
def _backward_tile(layer: Pointer, weights: Pointer, values: Pointer, grads: Pointer) -> None:
    kind, width, inputs = layer[KIND], layer[WIDTH], layer[A_WIDTH]
    y, by_y = at(values, layer[TARGET] * LANES), at(grads, layer[TARGET] * LANES)
    a, by_a = at(values, layer[A] * LANES), at(grads, layer[A] * LANES)
    b, by_b = at(values, layer[B] * LANES), at(grads, layer[B] * LANES)
    a_step, b_step = np.int64(inputs > 1), np.int64(layer[B_WIDTH] > 1)
    c = _float(layer[C])
    # In place, a's gradient takes the place of the target's. Otherwise it is added to.
    kept = full(np.int64(layer[TARGET] != layer[A]))
    if kind == NORM:
        mean, scale, matrix = load(y, width), load(y, width + 1), layer[MATRIX]
        summed, along = full(0), full(0)
        for i in range(width):
            g = load(by_y, i) * weights[matrix + i] if matrix >= 0 else load(by_y, i)
            summed += g
            along += g * (load(a, i) - mean)
        summed, along = summed / width, along * scale * scale / width
        for i in range(width):
            g = load(by_y, i) * weights[matrix + i] if matrix >= 0 else load(by_y, i)
            add_to(by_a, i, (g - summed - (load(a, i) - mean) * along) * scale)
    elif kind == SUM:
        for i in range(inputs):
            add_to(by_a, i, load(by_y, 0))
    elif kind == AFFINE:
        for i in range(width):
            add_to(by_a, i * a_step, load(by_y, i) * c)
    elif kind == ADD:
        for i in range(width):
            g = load(by_y, i)
            add_to(by_b, i * b_step, g * c)
            add_to(by_a, i * a_step, g * kept)
    elif kind == MULTIPLY:
        for i in range(width):
            g = load(by_y, i)
            add_to(by_a, i * a_step, g * load(b, i * b_step))
            add_to(by_b, i * b_step, g * load(a, i * a_step))
    elif kind == CLAMP:
        for i in range(width):
            add_to(by_a, i, where(load(a, i) == load(y, i), load(by_y, i), 0))
    elif kind == NORMAL_CDF:
        for i in range(width):
            add_to(by_a, i, load(by_y, i) * normal_density(load(a, i)))
    else:
        for i in range(width):
            out = load(y, i)
            if kind == TANH:
                slope = 1.0 - out * out
            elif kind == SIGMOID:
                slope = out - out * out
            else:
                slope = where(out > 0.0, 1, full(c) if kind == RELU else out + 1.0)
            store(by_a, i, load(by_y, i) * slope + load(by_a, i) * kept)


@helper
def _add_gradient(
    layer: Pointer, features: int, values: Pointer, grads: Pointer, tiles: int, gradient: Pointer
) -> None:
    width = layer[WIDTH]
    y, by_y = at(values, layer[TARGET] * LANES), at(grads, layer[TARGET] * LANES)
    a, matrix, bias = at(values, layer[A] * LANES), layer[MATRIX], layer[BIAS]
    for i in range(width if bias >= 0 else 0):
        summed = full(0)
        for tile in range(tiles):
            summed += load(by_y, tile * features + i)
        gradient[bias + i] += total(summed)
    if layer[KIND] == LINEAR:
        inputs = layer[A_WIDTH]
        add_outer_product(at(gradient, matrix), by_y, a, tiles, features, width, inputs)
        return
    for i in range(width if matrix >= 0 else 0):
        summed = full(0)
        for start in range(0, tiles * features, features):
            x = (load(a, start + i) - load(y, start + width)) * load(y, start + width + 1)
            summed += load(by_y, start + i) * x
        gradient[matrix + i] += total(summed)


def backward(
    program: Pointer,
    weights: Pointer,
    values: Pointer,
    grads: Pointer,
    tiles: int,
    to_inputs: int,
    gradient: Pointer,
    gradient_tiles: int,
) -> None:
    """Carry the outputs' `grads` back through some tiles, whose other `grads` start at 0, and add
    to `gradient` from `gradient_tiles` tiles. Any beyond `tiles` were carried back before."""
    features = program[FEATURES]
    for row in range(program[LAYERS], 0, -1):
        layer = _row_of(program, row * COLUMNS)
        kind = layer[KIND]
        if gradient_tiles and kind <= PARAMETER:
            _add_gradient(layer, features, values, grads, gradient_tiles, gradient)
        if kind == PARAMETER or (layer[IS_FIRST] and not to_inputs):
            continue
        if kind == LINEAR:
            by_y, by_a = at(grads, layer[TARGET] * LANES), at(grads, layer[A] * LANES)
            matrix, inputs = at(weights, layer[MATRIX]), layer[A_WIDTH]
            add_product(by_a, by_y, tiles, features, matrix, inputs, layer[WIDTH], 1, inputs)
            continue
        for start in range(0, tiles * features * LANES, features * LANES):
            _backward_tile(layer, weights, at(values, start), at(grads, start))


def addresses() -> tuple[int, int]:
    """The header's FORWARD and BACKWARD."""
    first, count = (_INTEGERS, POINTER, POINTER), types.int64
    return (
        c_function(forward, types.void(*first, count)).address,
        c_function(backward, types.void(*first, POINTER, count, count, POINTER, count)).address,
    )
