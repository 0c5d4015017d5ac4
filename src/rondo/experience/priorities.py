"""Prioritised sampling (Schaul et al. 2016, arXiv:1511.05952)."""

import math

import numpy as np

from rondo.experience.lending import lent_or_copied
from rondo.experience.linking import OPEN
from rondo.maths.lazy import LazyArray, pieces, put_newest, take_lazily
from rondo.maths.trees import Array, State

_FLOOR = 1e-6  # Keeps an entry with no error from never being seen again.


class Priorities:
    """A replay's priorities. A row is drawn in proportion to its mass, (|error| + floor) ** alpha.

    The masses lie in a matrix, with a sum for each line: a sum tree of two levels, which NumPy
    searches in a few calls where a binary one would take dozens.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self._width = math.isqrt(capacity // 16) + 1
        self._lines = np.zeros((math.ceil(capacity / self._width), self._width))
        self._sums = np.zeros(len(self._lines))
        self._highest = 1.0

    def admit(self, rows: Array, closed: Array) -> None:
        """New closed rows get the highest mass so far, so that each is soon seen."""
        self._set(rows, closed * self._highest)

    def update(self, rows: Array, errors: Array) -> None:
        """Set the rows' masses from their latest TD errors."""
        masses = (np.abs(errors, dtype=np.float64) + _FLOOR) ** self.alpha
        self._highest = max(self._highest, float(masses.max()))
        self._set(rows, masses)

    def _set(self, rows: Array, masses: Array) -> None:
        self._lines.reshape(-1)[rows] = masses
        lines = np.unique(rows // self._width)
        self._sums[lines] = self._lines[lines].sum(axis=1)

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        """`count` rows, drawn with replacement in proportion to their masses."""
        outer, inner = generator.random((2, count))
        totals = np.cumsum(self._sums)
        lines = np.searchsorted(totals, outer * totals[-1], "right") % len(totals)
        within = np.cumsum(self._lines[lines], axis=1)
        rows: Array = lines * self._width + (within > inner[:, None] * within[:, -1:]).argmax(1)
        return rows

    def weights(self, rows: Array, beta: float, lengths: Array | None = None) -> Array:
        """Importance weights, scaled so that the batch's largest is 1. With `lengths`, the rows
        are sequences end to end, and each row gets the weight of its sequence's mean mass."""
        masses = self._lines.reshape(-1)[rows]
        if lengths is not None:
            masses = (np.add.reduceat(masses, lengths.cumsum() - lengths) / lengths).repeat(lengths)
        weights: Array = ((masses.min() / masses) ** beta).astype(np.float32)
        return weights

    def get_state(self, rows: Array | LazyArray) -> State:
        """The masses of those rows, and the highest so far."""
        masses = lent_or_copied(take_lazily(self._lines.reshape(-1), rows))
        return {"masses": masses, "highest": self._highest}

    @staticmethod
    def check_state(state: State, count: int) -> None:
        """Raise a ValueError unless this is the state of `count` entries."""
        if np.shape(state["highest"]) or state["masses"].shape != (count,):
            raise ValueError("its replay's priorities do not fit its entries")

    def set_state(self, state: State | None, rows: LazyArray, successors: Array) -> None:
        """Give `rows` the last of the saved masses, and the others none. With no state, each row
        that the replay's `successors` show to be closed counts as new."""
        masses, stored = self._lines.reshape(-1), np.zeros(self._lines.size, bool)
        if state is None:
            np.not_equal(successors, OPEN, out=masses[: len(successors)])
        else:
            put_newest(masses, rows, state["masses"])
        self._highest = 1.0 if state is None else state["highest"]
        for _, some in pieces(rows):
            stored[some] = True
        masses[~stored] = 0  # Only now, since the state may be a view of these masses.
        self._lines.sum(axis=1, out=self._sums)
