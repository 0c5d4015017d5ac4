"""Thinning a long curve, and summing up the curves of several seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rondo.maths.trees import Array

MOST_POINTS = 500


class Curve(NamedTuple):
    """One run's values of a quantity, by env steps."""

    x: Array  # Ascending.
    y: Array


class Band(NamedTuple):
    """The mean and the range of several curves."""

    x: Array
    mean: Array
    low: Array
    high: Array
    complete: Array  # Where every run counts.


def thinned(curve: Curve) -> Curve:
    """The curve in at most `MOST_POINTS` means of neighbouring points, over the same span of x."""
    count = len(curve.x)
    if count <= MOST_POINTS:
        return curve
    starts = np.arange(MOST_POINTS) * count // MOST_POINTS
    sizes = np.diff(starts, append=count)
    x, y = (np.add.reduceat(values, starts) / sizes for values in curve)
    x[[0, -1]] = curve.x[[0, -1]]
    return Curve(x, y)


def band_of(curves: Sequence[Curve]) -> Band:
    """The mean and the range at each x, over the curves that span it. None is extended."""
    curves = [thinned(curve) for curve in curves]
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    if len(x) > MOST_POINTS:
        ends = [end for curve in curves for end in curve.x[[0, -1]]]
        x = np.union1d(x[np.linspace(0, len(x) - 1, MOST_POINTS).astype(int)], ends)
    values = np.array([np.interp(x, *curve, left=np.nan, right=np.nan) for curve in curves])
    return band_over(x, values)


def band_over(x: Array, values: Array) -> Band:
    """The band of `values`, which has a row for each run, with NaN where the run has no value."""
    mean, low, high = (reduce(values, axis=0) for reduce in (np.nanmean, np.nanmin, np.nanmax))
    return Band(x, mean, low, high, np.isnan(values).sum(axis=0) == 0)
