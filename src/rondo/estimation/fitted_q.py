"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738), over the steps of the logged episodes.

A network is fitted to the policy's Q-function by TD learning on half of the episodes. On the other
half its last layer is fitted again, by ridge regression at each step from the last back to the
first, which removes most of its error. The result of that is linear in the network's TD errors:

    value = mean V(first state) + sum_t gamma^t sum_i w[i, t] * error[i, t]

The weights are those under which the logged actions' features at each step add up to the features
of the policy's own actions. So each episode's share is known, and can be resampled.
"""

import math
from functools import partial

import numpy as np

from rondo.estimation.regression import BATCH, WIDTH, Inputs, Regressor, rows_to_fit
from rondo.maths.trees import Array, Tree, take
from rondo.offline.log import Log

_LEAST_STEPS, _MOST_STEPS = 200, 8000
_TARGET_PERIOD = 10
_RIDGE = 0.1
_EPISODES_AT_ONCE = 20_000


class FittedQ:
    """The Q-function of a policy, fitted to some of a log's episodes.

    Args:
        chosen: the policy's action in each of the log's rows.
        to_go: each row's discounted return, as it was logged.
    """

    def __init__(
        self,
        log: Log,
        inputs: Inputs,
        chosen: Tree,
        to_go: Array,
        gamma: float,
        episodes: Array,
        generator: np.random.Generator,
    ) -> None:
        self._log, self._inputs, self._chosen, self._gamma = log, inputs, chosen, gamma
        rows, horizon = rows_to_fit(log, episodes, generator), inputs.horizon
        steps, is_last = log.steps_of(rows), log.is_last(rows)
        # The network learns how Q differs from the log's own mean return from each step on.
        counts = np.bincount(steps, minlength=horizon + 1)
        self._base = np.bincount(steps, to_go[rows], horizon + 1) / np.maximum(counts, 1)
        self._scale = float((to_go[rows] - self._base[steps]).std() or abs(to_go).max() or 1)
        now, after = self._pairs(rows, log.actions), self._pairs(rows + ~is_last, chosen)
        discounts = gamma * ~is_last
        fixed = (
            log.rewards[rows] + discounts * self._base[steps + 1] - self._base[steps]
        ) / self._scale
        # No value lies beyond the extreme rewards at every step that is left.
        left = np.append((gamma ** np.arange(horizon)).cumsum()[::-1], 0)[steps + 1]
        extremes = min(0, log.rewards.min()), max(0, log.rewards.max())
        low, high = ((one * left - self._base[steps + 1]) / self._scale for one in extremes)

        total = int(np.clip(max(100 * horizon, len(rows) / 20), _LEAST_STEPS, _MOST_STEPS))
        self._network = network = Regressor(now.shape[1], 1, total, generator)
        for done in range(0, total, _TARGET_PERIOD):
            picks = generator.integers(len(rows), size=_TARGET_PERIOD * BATCH)
            if done < total // 5:  # The logged returns show at once which states are good.
                targets = (to_go[rows[picks]] - self._base[steps[picks]]) / self._scale
            else:
                later = network(after[picks])[:, 0].clip(low[picks], high[picks])
                targets = fixed[picks] + discounts[picks] * later
            for part in np.arange(len(picks)).reshape(-1, BATCH)[: total - done]:
                network.step(now[picks[part]], partial(_errors, targets[part]))

    def _pairs(self, rows: Array, actions: Tree) -> Array:
        return np.hstack([self._inputs.states(rows), self._inputs.actions(take(actions, rows))])

    def _value(self, rows: Array, actions: Tree, step: int) -> tuple[Array, Array]:
        outputs, features = self._network.with_features(self._pairs(rows, actions))
        return self._base[step] + self._scale * outputs[:, 0], features.astype(np.float64)

    def judge(self, episodes: Array, first_values: Array, errors: Array, weights: Array) -> None:
        """For held-out episodes, fill in the value of each one's first state, and each row's TD
        error and weight. A weight is 1 where the policy is the behaviour."""
        log = self._log
        for group in np.array_split(episodes, math.ceil(len(episodes) / _EPISODES_AT_ONCE)):
            rows, previous = log.starts[group], np.ones(len(group))
            first_values[group], wanted = self._value(rows, self._chosen, 0)
            for step in range(log.lengths[group].max()):
                q, features = self._value(rows, log.actions, step)
                previous = weights[rows] = _balancing_weights(features, wanted, previous)
                errors[rows], goes_on = log.rewards[rows] - q, ~log.is_last(rows)
                if goes_on.any():
                    rows, previous = rows[goes_on] + 1, previous[goes_on]
                    values, wanted = self._value(rows, self._chosen, step + 1)
                    errors[rows - 1] += self._gamma * values


def _errors(targets: Array, outputs: Array) -> Array:
    errors: Array = outputs - targets[:, None]
    return errors


def _balancing_weights(features: Array, wanted: Array, previous: Array) -> Array:
    """The weights w nearest to uniform with w @ features = previous @ wanted, up to a ridge
    penalty, and with the same sum as `previous`."""
    mean = features.mean(0)
    centred = features - mean
    gram = centred.T @ centred
    ridge = _RIDGE * np.trace(gram) / len(features) + 1e-9
    slopes = np.linalg.solve(gram + ridge * np.eye(WIDTH), previous @ (wanted - mean))
    weights: Array = previous.mean() + centred @ slopes
    return weights


def returns_to_go(log: Log, gamma: float) -> Array:
    """Each row's discounted return, to the end of its episode."""
    returns, rows = log.rewards.copy(), log.starts[1:] - 1
    for _ in range(log.lengths.max() - 1):
        rows = rows[log.steps_of(rows) > 0] - 1
        returns[rows] += gamma * returns[rows + 1]
    return returns
