"""Running means and variances that merge exactly."""

import numpy as np

from rondo.maths.trees import Array, State


class Moments:
    """The count, mean and summed squared deviations of rows, in float64. Merging follows Chan,
    Golub and LeVeque (1979), so any split of the rows gives the same result up to rounding."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self.squares = np.zeros(shape), np.zeros(shape)

    def add(self, rows: Array) -> None:
        """Count a batch of rows."""
        mean = rows.mean(axis=0, dtype=np.float64)
        self.merge(len(rows), mean, np.square(rows - mean).sum(axis=0))

    def merge(self, count: int, mean: Array, squares: Array) -> None:
        """Count rows that are given by their own moments."""
        if count:
            total, gap = self.count + count, mean - self.mean
            self.mean = self.mean + gap * (count / total)
            self.squares = self.squares + squares + gap * gap * (self.count * count / total)
            self.count = total

    @property
    def deviation(self) -> Array:
        """The sample deviation, which is 1 until there are two rows."""
        if self.count < 2:
            return np.ones_like(self.mean)
        return np.asarray(np.sqrt(self.squares / (self.count - 1)))

    def get_state(self) -> State:
        """Copies of the count, the mean and the squares."""
        return {
            "count": np.array(self.count),
            "mean": np.array(self.mean),
            "squares": np.array(self.squares),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self.count = int(state["count"])
        self.mean, self.squares = np.array(state["mean"], float), np.array(state["squares"], float)
