"""The rows that make up sequences: all those of a table, or some drawn from a replay."""

import numpy as np

from rondo.experience.linking import OPEN, STARTS_EPISODE
from rondo.maths.compiling import checked_kernel
from rondo.maths.trees import Array


def chunk_rows(successors: Array, length: int) -> tuple[Array, Array]:
    """Cut each chain of rows into pieces of at most `length`. Returns the rows of each piece, as
    a (pieces, length) matrix, and which of its entries are real; the rest are 0."""
    count = len(successors)
    linked = np.flatnonzero((successors >= 0) & (successors < count))
    head, depth = np.arange(count), np.zeros(count, np.int64)
    head[successors[linked]], depth[successors[linked]] = linked, 1
    while (head[head] != head).any():  # Each pass doubles how far back a row has looked.
        depth, head = depth + depth[head], head[head]
    order = np.lexsort((depth, head))
    place = depth[order] % length
    piece = np.cumsum(place == 0) - 1
    shape = piece[-1] + 1, length
    rows, real = np.zeros(shape, np.int64), np.zeros(shape, bool)
    rows[piece, place], real[piece, place] = order, True
    return rows, real


@checked_kernel
def follow_sequences(
    drawn: Array,
    offsets: Array,
    ring_next: Array,
    ring_previous: Array,
    oldest: int,
    length: int,
    burn_in: int,
    look_ahead: int,
    history: int,
) -> tuple[Array, Array]:
    """A sequence around each `drawn` entry of a ring, until as many steps count as were drawn.

    The `length` steps that count begin `offsets` before the drawn one. Up to `burn_in` steps come
    before them, and up to `look_ahead` after. All are cut short at the episode's ends, and where
    the ring lacks a step, or the `history` steps before it.

    Returns:
        A matrix of the ring's rows, with a line for each sequence. And for each, where the steps
        that count begin, where they end, and where the sequence ends.
    """
    capacity, count, total = len(ring_next), 0, 0
    rows = np.zeros((len(drawn), burn_in + length + look_ahead), np.int64)
    bounds = np.zeros((len(drawn), 3), np.int64)
    while total < len(drawn):
        row, offset, back = drawn[count], offsets[count], 0
        while back < offset + burn_in + history and ring_previous[row] >= oldest:
            row, back = ring_previous[row] % capacity, back + 1
        usable = back if ring_previous[row] == STARTS_EPISODE else back - history
        while back > min(usable, offset + burn_in):
            row, back = ring_next[row] % capacity, back - 1
        begin, limit = max(0, back - offset), back - offset + length
        end = size = 0
        while True:
            rows[count, size], size = row, size + 1
            if size <= limit and ring_next[row] != OPEN:
                end = size
            if ring_next[row] < 0 or size == limit + look_ahead:
                break
            row = ring_next[row] % capacity
        bounds[count, 0], bounds[count, 1], bounds[count, 2] = begin, end, size
        count, total = count + 1, total + end - begin
    return rows[:count], bounds[:count]
