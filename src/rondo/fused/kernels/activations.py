"""Activations of vectors. NaN passes through each."""

import math

import numpy as np

from rondo.fused.kernels.vectors import Vector, inlined, to_exponent, where

_LOG2_E = math.log2(math.e)
_C1, _C2, _C3, _C4, _C5, _C6 = np.cumprod(np.log(2) / np.arange(1, 7)).tolist()
# Adding it rounds a float32 to a whole number, and leaves that number's exponent in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


@inlined
def clamp(x: Vector, low: float, high: float) -> Vector:
    """Each lane, within the bounds."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


@inlined
def exp(x: Vector) -> Vector:
    """e^x as 2^whole * 2^fraction, within 1e-5 relative, and for x from -80 to 80."""
    power = clamp(x, -80.0, 80.0) * _LOG2_E
    rounded = power + _ROUNDER
    f = power - (rounded - _ROUNDER)
    series = 1.0 + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6)))))
    return series * to_exponent(rounded)


@inlined
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent."""
    return 1.0 - 2.0 / (exp(x + x) + 1.0)


@inlined
def sigmoid(x: Vector) -> Vector:
    """The logistic function."""
    return 1.0 / (1.0 + exp(0.0 - x))


@inlined
def normal_density(x: Vector) -> Vector:
    """The density of the standard normal distribution."""
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@inlined
def normal_cdf(x: Vector) -> Vector:
    """Its distribution function, within 1e-6 (Abramowitz and Stegun 1964, 26.2.17)."""
    t = 1.0 / (1.0 + 0.2316419 * where(x < 0.0, 0.0 - x, x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = normal_density(x) * t * series
    return where(x < 0.0, tail, 1.0 - tail)
