"""Prioritised sampling (Schaul et al. 2016, arXiv:1511.05952)."""

import math

import numpy as np

from rondo.maths.trees import Array, State

_FLOOR = 1e-6  # Keeps an entry with no error from never being seen again.


class Priorities:
    """Row i is drawn with probability proportional to (|error| + floor) ** alpha.

    The masses lie in a square, with a sum for each line: a tree of two levels, which NumPy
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
        masses = (np.abs(errors, dtype=np.float64) + _FLOOR) ** self.alpha
        self._highest = max(self._highest, float(masses.max()))
        self._set(rows, masses)

    def _set(self, rows: Array, masses: Array) -> None:
        self._lines.reshape(-1)[rows] = masses
        lines = np.unique(rows // self._width)
        self._sums[lines] = self._lines[lines].sum(axis=1)

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        outer, inner = generator.random((2, count))
        totals = np.cumsum(self._sums)
        lines = np.searchsorted(totals, outer * totals[-1], "right") % len(totals)
        within = np.cumsum(self._lines[lines], axis=1)
        rows: Array = lines * self._width + (within > inner[:, None] * within[:, -1:]).argmax(1)
        return rows

    def weights(self, rows: Array, beta: float) -> Array:
        """Importance weights, scaled so that the batch's largest is 1."""
        masses = self._lines.reshape(-1)[rows]
        weights: Array = ((masses.min() / masses) ** beta).astype(np.float32)
        return weights

    def get_state(self, rows: Array) -> State:
        return {"masses": self._lines.reshape(-1)[rows], "highest": self._highest}

    def set_state(self, state: State, rows: Array) -> None:
        self._highest = state["highest"]
        self._set(rows, state["masses"][len(state["masses"]) - len(rows) :])
