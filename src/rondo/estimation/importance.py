"""Importance weights along episodes, normalised at each step (Precup et al. 2000)."""

import numpy as np

from rondo.maths.trees import Array
from rondo.offline.log import Log

_LOG_LIMIT = 300.0  # A weight beyond it cannot be squared. One below its inverse counts as 0.


class ImportanceWeights:
    """The cumulative products of the importance ratios along each of a log's episodes.

    An episode that has ended keeps its weight, and earns nothing.

    Attributes:
        weights: each row's product, divided by the mean over all episodes at its step. They are 0
            at a step where that mean is 0.
        sample_sizes: for each step, the effective number of episodes under those weights.
    """

    def __init__(self, log: Log, log_ratios: Array) -> None:
        self._log, self._steps = log, log.steps_of(np.arange(len(log)))
        self._horizon = int(log.lengths.max())
        totals, rows = log_ratios.astype(np.float64), log.starts[:-1]
        for _ in range(self._horizon - 1):
            rows = rows[~log.is_last(rows)] + 1
            totals[rows] += totals[rows - 1]
        products = np.exp(totals.clip(-_LOG_LIMIT, _LOG_LIMIT)) * (totals > -_LOG_LIMIT)
        self._finals = products[log.starts[1:] - 1]
        sums, squares = (self._by_step(products**n, self._finals**n) for n in (1, 2))
        self._factors = np.divide(log.size, sums, np.zeros_like(sums), where=sums > 0)
        self.weights = products * self._factors[self._steps]
        self.sample_sizes = np.divide(sums**2, squares, np.zeros_like(sums), where=squares > 0)

    def _by_step(self, of_rows: Array, of_ended: Array) -> Array:
        ended = np.bincount(self._log.lengths, of_ended, self._horizon + 1).cumsum()[:-1]
        totals: Array = np.bincount(self._steps, of_rows, self._horizon) + ended
        return totals

    def shares_of_value(self, gamma: float) -> Array:
        """Each episode's share of the weighted estimate, to first order. Their mean is its value.
        A step at which every weight is 0 counts with the log's own rewards."""
        log, steps, discounts = self._log, self._steps, gamma ** np.arange(self._horizon)
        weights = np.where(self._factors[steps] > 0, self.weights, 1)
        means = np.bincount(steps, weights * log.rewards) / log.size
        terms = discounts[steps] * self.weights * (log.rewards - means[steps])
        # What an episode's weight takes from the later steps' means, once it has ended.
        later = np.append((discounts * means * self._factors)[::-1].cumsum()[::-1], 0)
        shares = np.add.reduceat(terms, log.starts[:-1]) - self._finals * later[log.lengths]
        centred: Array = shares - shares.mean() + discounts @ means
        return centred
