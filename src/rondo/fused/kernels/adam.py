"""Gradient clipping and Adam (Kingma and Ba 2015, arXiv:1412.6980) on flat buffers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.maths.compiling import kernel
from rondo.maths.constants import BETA1, BETA2

_TINY = np.float32(1e-30)


@kernel
def norm_of(gradient: NDArray[Any]) -> float:
    """The Euclidean norm."""
    total = np.float32(0)
    for i in range(gradient.size):
        total += gradient[i] * gradient[i]
    return math.sqrt(total)


@kernel
def adam_step(
    weights: NDArray[Any],
    gradient: NDArray[Any],
    mean: NDArray[Any],
    square: NDArray[Any],
    step: int,
    lr: float,
    epsilon: float,
    max_norm: float,
) -> float:
    """Return the gradient's norm, and take a step if that is finite."""
    norm = norm_of(gradient)
    if not math.isfinite(norm):
        return norm
    scale = np.float32(min(1.0, max_norm / (norm + 1e-6)))
    rate = np.float32(lr / (1 - BETA1 ** float(step)))
    correction = np.float32(1 / math.sqrt(1 - BETA2 ** float(step)))
    floor = np.float32(epsilon)
    for i in range(gradient.size):
        slope = gradient[i] * scale
        first = mean[i] + np.float32(1 - BETA1) * (slope - mean[i])
        second = np.float32(BETA2) * square[i] + np.float32(1 - BETA2) * slope * slope
        # The moments of dead units decay into subnormal numbers, which are slow to compute with.
        mean[i] = first if abs(first) > _TINY else np.float32(0)
        square[i] = second if second > _TINY else np.float32(0)
        weights[i] -= rate * first / (np.sqrt(second) * correction + floor)
    return norm
