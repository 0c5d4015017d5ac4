"""Recurrent chunks: an index matrix and a mask."""

import numpy as np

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
    rows, real = (
        np.zeros((piece[-1] + 1, length), np.int64),
        np.zeros((piece[-1] + 1, length), bool),
    )
    rows[piece, place], real[piece, place] = order, True
    return rows, real
