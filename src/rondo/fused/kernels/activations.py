"""Activations and their derivatives, as loops that the compiler can vectorise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.maths.compiling import helper

LINEAR, TANH, RELU, ELU, SILU = range(5)
CODES = {"linear": LINEAR, "tanh": TANH, "relu": RELU, "elu": ELU, "silu": SILU, "swish": SILU}

# Plain Python literals would promote the arithmetic to float64.
ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
_LOG2_E, _LIMIT = np.float32(np.log2(np.e)), np.float32(80)
_C1, _C2, _C3, _C4, _C5, _C6 = np.cumprod(np.log(2) / np.arange(1, 7)).astype(np.float32)


@helper
def exp(x: Any) -> Any:
    """e^x as 2^whole * 2^fraction, within 1e-5 relative. A call to libm would not vectorise."""
    x = _LIMIT if x > _LIMIT else x
    x = -_LIMIT if x < -_LIMIT else x
    power = x * _LOG2_E
    whole = np.rint(power)
    f = power - whole
    series = ONE + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6)))))
    return series * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@helper
def tanh(x: Any) -> Any:
    """The hyperbolic tangent, by `exp`."""
    return ONE - TWO / (exp(TWO * x) + ONE)


@helper
def sigmoid(x: Any) -> Any:
    """The logistic function, by `exp`."""
    return ONE / (ONE + exp(-x))


@helper
def activate(kind: int, values: NDArray[Any], sums: NDArray[Any]) -> None:
    """In place. Only SiLU's derivative needs what went in, which is kept in `sums`."""
    if kind == TANH:
        for i in range(values.size):
            values[i] = tanh(values[i])
    elif kind == RELU:
        for i in range(values.size):
            values[i] = ZERO if values[i] < ZERO else values[i]
    elif kind == ELU:
        for i in range(values.size):
            values[i] = values[i] if values[i] > ZERO else exp(values[i]) - ONE
    elif kind == SILU:
        for i in range(values.size):
            sums[i] = values[i]
            values[i] *= sigmoid(values[i])


@helper
def activation_backward(
    kind: int, sums: NDArray[Any], outputs: NDArray[Any], grads: NDArray[Any]
) -> None:
    """Turn slopes with respect to the outputs into slopes with respect to the sums."""
    if kind == TANH:
        for i in range(grads.size):
            grads[i] *= ONE - outputs[i] * outputs[i]
    elif kind == RELU:
        for i in range(grads.size):
            grads[i] = grads[i] if outputs[i] > ZERO else ZERO
    elif kind == ELU:
        for i in range(grads.size):
            grads[i] *= ONE if outputs[i] > ZERO else outputs[i] + ONE
    elif kind == SILU:
        for i in range(grads.size):
            gate = sigmoid(sums[i])
            grads[i] *= gate + outputs[i] * (ONE - gate)
