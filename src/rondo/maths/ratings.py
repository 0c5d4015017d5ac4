"""Ratings on Elo's scale, on which a lead of 400 means ten wins for each loss."""

import math

import numpy as np

from rondo.maths.trees import Array

BASE_RATING = 1000.0
_POINTS = 400 / math.log(10)  # For each unit of log-odds.
_ELO_STEP = 16.0
_DEVIATIONS = 1.96  # Each way, for 95%.


def elo_gain(rating: float, other: float, score: float) -> float:
    """The points that one game moves from the other player. A win scores 1, and a draw 0.5."""
    expected = 0.5 + 0.5 * math.tanh((rating - other) / (2 * _POINTS))
    return _ELO_STEP * (score - expected)


def fit_ratings(scores: Array) -> tuple[Array, Array]:
    """The Bradley-Terry ratings of a round robin, in which i scored `scores[i, j]` against j.

    Each pair also counts one drawn game, which keeps an unbeaten player's rating finite.

    Returns:
        The likeliest ratings, whose mean is BASE_RATING, and the half-width of each one's 95%
        interval, from the curvature of the likelihood.
    """
    scores = scores + 0.5 * (1 - np.eye(len(scores)))
    games, strengths = scores + scores.T, np.zeros(len(scores))
    for _ in range(200):  # Newton's method.
        chances = 0.5 + 0.5 * np.tanh((strengths[:, None] - strengths) / 2)
        information = games * chances * chances.T
        # A constant in every entry pins the mean, which no game says anything about.
        curvature = np.diag(information.sum(1)) - information + 1 / len(scores)
        covariance = np.linalg.inv(curvature) - 1 / len(scores)
        step = covariance @ (scores - games * chances).sum(1)
        strengths += step / max(1.0, abs(step).max())
        if abs(step).max() < 1e-9:
            break
    return BASE_RATING + _POINTS * strengths, _DEVIATIONS * _POINTS * np.sqrt(covariance.diagonal())
