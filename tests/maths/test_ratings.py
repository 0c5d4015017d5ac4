"""Ratings against hand-computed numbers, and their intervals against a known truth."""

import numpy as np
import pytest

from rondo.maths.ratings import elo_gain, fit_ratings


def test_elo_moves_by_the_surprise():
    assert elo_gain(1000, 1000, 1) == 8
    assert elo_gain(1400, 1000, 0.5) == pytest.approx(16 * (0.5 - 10 / 11))


def test_two_players_lie_their_odds_apart():
    ratings, margins = fit_ratings(np.array([[0, 99.5], [9.5, 0]]))
    np.testing.assert_allclose(ratings, [1200, 800])
    np.testing.assert_allclose(margins, 1.96 * 200 / np.log(10) * np.sqrt(1 / 100 + 1 / 10))


def test_a_chain_of_unbeaten_players_has_finite_ratings_in_order():
    ratings, margins = fit_ratings(10_000 * np.triu(np.ones((8, 8)), 1))
    assert np.isfinite(margins).all() and (np.diff(ratings) < -400).all()


def test_the_intervals_cover_the_true_ratings():
    generator, truth, covered = np.random.default_rng(0), np.array([800, 950, 1050, 1200]), []
    chances = 1 / (1 + 10 ** ((truth - truth[:, None]) / 400))
    for _ in range(300):
        wins = np.triu(generator.binomial(40, chances), 1)
        ratings, margins = fit_ratings(wins + np.tril(40 - wins.T, -1))
        covered.append(abs(ratings - truth) <= margins)
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.04)
