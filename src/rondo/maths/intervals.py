"""The interquartile mean of a few seeds' scores, its interval, and a test of two such means."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

CONFIDENCE = 0.95
LEAST_SEEDS = 3
_UPPER = (1 + CONFIDENCE) / 2
_RESAMPLES = 10_000
_QUARTER = 0.25  # Cut from each end, rounded down to whole scores.


class Estimate(NamedTuple):
    """An interquartile mean, with the ends of its interval unless there are too few seeds."""

    iqm: float
    seeds: int
    low: float | None = None
    high: float | None = None


def estimate(scores: Sequence[float]) -> Estimate:
    """The interquartile mean, with its percentile bootstrap interval widened for a small sample.

    Bare percentiles lie within the scores' range, which for three seeds misses the truth one time
    in four. So each side grows by the factor that turns a normal interval into Student's. The same
    scores, in any order, give the same interval.
    """
    count, iqm = len(scores), float(stats.trim_mean(scores, _QUARTER))
    if count < LEAST_SEEDS:
        return Estimate(iqm, count)
    resamples = np.random.default_rng(0).choice(np.sort(scores) - iqm, (_RESAMPLES, count))
    sides = np.quantile(stats.trim_mean(resamples, _QUARTER, axis=1), [1 - _UPPER, _UPPER])
    widening = _student(count) / stats.norm.ppf(_UPPER) * math.sqrt(count / (count - 1))
    low, high = (iqm + widening * sides).tolist()
    return Estimate(iqm, count, min(low, iqm), max(high, iqm))  # Despite rounding.


def p_value(higher: Estimate, lower: Estimate, groups: int) -> float | None:
    """The Games-Howell test of two out of `groups` groups, or None if either has too few seeds.

    It is Welch's test, with allowance for the luck that puts one of many equal groups first. Each
    standard error comes from the side of the interval that faces the other group.
    """
    if higher.low is None or lower.high is None:
        return None
    errors = np.array([higher.iqm - higher.low, lower.high - lower.iqm])
    seeds = np.array([higher.seeds, lower.seeds])
    variances = (errors / _student(seeds)) ** 2
    if (are_equal := math.isclose(higher.iqm, lower.iqm)) or (total := variances.sum()) == 0:
        return float(are_equal)
    freedom = 1 / np.sum((variances / total) ** 2 / (seeds - 1))
    statistic = (higher.iqm - lower.iqm) * math.sqrt(2 / total)
    return float(stats.studentized_range.sf(statistic, groups, freedom))


def _student(seeds: Any) -> Any:
    return stats.t.ppf(_UPPER, seeds - 1)
