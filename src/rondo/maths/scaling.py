"""Running statistics of observations and returns, and standardising by them.

`moments` has a column for each feature, and `transform` is what `standardise` applies.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.maths.compiling import checked_kernel, kernel

COUNT, MEAN, SQUARES, NON_BINARY = range(4)  # The rows of `moments`.
SHIFT, FACTOR, LIMIT = range(3)  # The rows of `transform`.


@kernel
def add_rows(moments: NDArray[Any], rows: NDArray[Any]) -> None:
    """Count rows into the moments, merging as Chan, Golub and LeVeque (1979) do."""
    count, width = rows.shape
    mean, squares = np.zeros(width), np.zeros(width)
    for row in range(count):
        for i in range(width):
            mean[i] += rows[row, i]
            moments[NON_BINARY, i] += rows[row, i] != 0 and rows[row, i] != 1
    for row in range(count):
        for i in range(width):
            squares[i] += (rows[row, i] - mean[i] / count) ** 2
    for i in range(width):
        before, gap = moments[COUNT, i], mean[i] / count - moments[MEAN, i]
        moments[COUNT, i] += count
        moments[MEAN, i] += gap * count / (before + count)
        moments[SQUARES, i] += squares[i] + gap * gap * before * count / (before + count)


@kernel
def standardise(rows: NDArray[Any], transform: NDArray[Any]) -> NDArray[Any]:
    """The rows shifted, scaled and clipped. An empty `transform` leaves them as they are."""
    if not len(transform):
        return rows
    result = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        for i in range(min(rows.shape[1], transform.shape[1])):
            value = (rows[row, i] - transform[SHIFT, i]) * transform[FACTOR, i]
            result[row, i] = min(max(value, -transform[LIMIT, i]), transform[LIMIT, i])
    return result


@checked_kernel
def discounted_sums(
    rewards: NDArray[Any],
    slots: NDArray[Any],
    first: NDArray[Any],
    sums: NDArray[Any],
    gamma: float,
) -> NDArray[Any]:
    """R = gamma R + r for each row, in time order. `sums` carries each slot's R between calls."""
    result = np.empty(len(rewards))
    for row in range(len(rewards)):
        result[row] = rewards[row] + (0.0 if first[row] else gamma * sums[slots[row]])
        sums[slots[row]] = result[row]
    return result
