"""Arrays too large to copy, whose rows are fetched a piece at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rondo.maths.trees import Array

PIECE_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array that lies elsewhere, in a ring or a file. `read(start, stop)` gives those rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole = np.empty(self.shape, dtype or self.dtype)
        for start, rows in pieces(self):
            whole[start : start + len(rows)] = rows
        return whole


def _between(array: Array | LazyArray, start: int, stop: int) -> Array:
    return array.read(start, stop) if isinstance(array, LazyArray) else array[start:stop]


def pieces(array: Array | LazyArray, first: int = 0) -> Iterator[tuple[int, Array]]:
    """The rows from `first` on in small pieces, each with the index of its first row."""
    row_bytes = array.dtype.itemsize * math.prod(array.shape[1:])
    step = max(1, PIECE_BYTES // max(row_bytes, 16))  # A narrow row's index outweighs it.
    for start in range(first, len(array), step):
        yield start, _between(array, start, min(start + step, len(array)))


def ring_rows(first: int, count: int, capacity: int) -> LazyArray:
    """The rows of a ring that hold `count` entries from serial number `first`."""
    return LazyArray(
        (count,),
        np.dtype(np.int64),
        lambda start, stop: (first + np.arange(start, stop)) % capacity,
    )


def take_lazily(array: Array, rows: Array | LazyArray) -> LazyArray:
    """`array[rows]`, for as long as `array` is unchanged."""
    shape = len(rows), *array.shape[1:]
    return LazyArray(shape, array.dtype, lambda *span: array.take(_between(rows, *span), axis=0))


def put_newest(array: Array, rows: Array | LazyArray, values: Array | LazyArray) -> None:
    """`array[rows] = values[-len(rows):]`, a piece at a time."""
    skipped = len(values) - len(rows)
    for start, piece in pieces(values, skipped):
        array[_between(rows, start - skipped, start - skipped + len(piece))] = piece


def map_lazy(function: Callable[[LazyArray], Any], state: Any) -> Any:
    """`state` with `function` applied to each lazy array in it."""
    if isinstance(state, dict):
        return {key: map_lazy(function, entry) for key, entry in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(map_lazy(function, entry) for entry in state)
    return function(state) if isinstance(state, LazyArray) else state
