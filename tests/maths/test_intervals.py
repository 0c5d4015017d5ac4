"""The statistics of rankings, against exact values."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from rondo.maths.intervals import Estimate, estimate, p_value


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate([1000, 1, 2, 3, 4, 6, 7, -1000]).iqm == (2 + 3 + 4 + 6) / 4
    assert estimate([9, 1, 2, 6, -50]).iqm == 3
    assert estimate([1, 4]) == Estimate(2.5, 2)


def test_the_interval_is_that_of_every_possible_resample_widened():
    scores = [1, 2, 4, 8, 30]
    every = [np.mean(sorted(drawn)[1:4]) for drawn in product(scores, repeat=5)]
    sides = np.quantile(every, [0.025, 0.975]) - 14 / 3
    widening = 2.776 / 1.960 * np.sqrt(5 / 4)
    assert estimate(scores)[2:] == pytest.approx(14 / 3 + widening * sides, abs=0.01)
    assert estimate(scores) == estimate(scores[::-1])


def test_the_interval_of_three_seeds_holds_the_truth_about_as_often_as_it_says():
    found = [estimate(scores) for scores in np.random.default_rng(0).normal(size=(200, 3))]
    assert 0.9 < np.mean([each.low < 0 < each.high for each in found]) < 0.99


def test_two_groups_get_welchs_test_and_more_groups_a_stricter_one():
    a, b = [31, 33, 36, 40], [10, 14, 27]
    one, other = (
        Estimate(np.mean(x), len(x), *stats.ttest_1samp(x, 0).confidence_interval()) for x in (a, b)
    )
    assert p_value(one, other, 2) == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert p_value(one, other, 8) > 2 * p_value(one, other, 2)


def test_scores_with_no_spread_differ_unless_they_are_equal():
    top, less, single = estimate([500] * 3), estimate([499] * 4), estimate([1])
    assert [p_value(top, other, 2) for other in (top, less, single)] == [1, 0, None]
