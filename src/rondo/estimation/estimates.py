"""The three estimates of a policy's value, their intervals, and whether to trust them."""

import math
from typing import Any

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

from rondo.envs.spaces import allocate
from rondo.errors import ConfigError
from rondo.estimation.behaviour import Behaviour
from rondo.estimation.fitted_q import FittedQ, returns_to_go
from rondo.estimation.importance import ImportanceWeights
from rondo.estimation.regression import Inputs
from rondo.maths.intervals import CONFIDENCE
from rondo.maths.trees import Array, Tree, put, take
from rondo.offline.log import Log
from rondo.policy.following import follow
from rondo.policy.policy import Policy

LEAST_EPISODES = 4
_ENOUGH_EPISODES = 20  # Effective ones, below which importance weights tell too little.
_MOST_UNSUPPORTED = 0.05
_LEAST_REACHED = 0.4  # A value at a bound loses half of the Gaussian that it is spread into.
_LEAST_OTHER_RETURNS = 5  # With fewer that differ from the median, the intervals get a caveat.
_RESAMPLES, _MOST_BLOCKS = 2000, 2000
_ROWS_AT_ONCE = 2**15


def estimate_on(policy: Policy, log: Log, gamma: float, explore: bool, seed: int) -> dict[str, Any]:
    """The result of `rondo.estimate`, for a log in the policy's spaces."""
    if log.size < LEAST_EPISODES:
        raise ConfigError(
            f"An estimate needs at least {LEAST_EPISODES} episodes, and {log.name} has {log.size}. "
            "Cut a long history into episodes, such as weeks, by its eps_id."
        )
    if log.size == len(log) and not log.terminated.all():
        raise ConfigError(
            f"Some rows of {log.name} do not end an episode, and an estimate needs whole episodes. "
            "Name their column with columns={'eps_id': ...}."
        )
    generator, explores = np.random.default_rng(seed), explore or policy.always_explores
    chosen, own_log_probs = _choices(policy, log, generator if explores else None)
    inputs, to_go = Inputs(log, generator), returns_to_go(log, gamma)
    # Every model is judged on episodes that it was not fitted to.
    halves = [np.sort(half) for half in np.array_split(generator.permutation(log.size), 2)]
    first_values = np.zeros(log.size)
    errors, fitted_weights, log_ratios = np.zeros((3, len(log)))
    is_unsupported = np.zeros(len(log), bool)
    for fitted, judged in halves, halves[::-1]:
        q = FittedQ(log, inputs, chosen, to_go, gamma, fitted, generator)
        q.judge(judged, first_values, errors, fitted_weights)
        behaviour, rows = Behaviour(log, inputs, fitted, judged, generator), log.rows_of(judged)
        for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE)):
            logged, own = (inputs.actions(take(actions, part)) for actions in (log.actions, chosen))
            model = behaviour.at(part)
            is_unsupported[part] = behaviour.is_unsupported(model, own)
            if log.log_probs is None:
                under_behaviour = behaviour.log_probs(model, logged)
            else:
                under_behaviour = log.log_probs[part]
            if own_log_probs is None:
                under_policy = _greedy_log_probs(behaviour, model, logged, own, log.size)
            else:
                under_policy = own_log_probs[part]
            log_ratios[part] = under_policy - under_behaviour

    importance, steps = ImportanceWeights(log, log_ratios), log.steps_of(np.arange(len(log)))
    errors *= gamma**steps
    is_informed = np.minimum.accumulate(importance.sample_sizes) >= _ENOUGH_EPISODES
    robust_weights = np.where(is_informed[steps], importance.weights, fitted_weights)
    sample_size = float(importance.sample_sizes[-1])
    fqe, dr = (
        first_values + np.add.reduceat(weights * errors, log.starts[:-1])
        for weights in (fitted_weights, robust_weights)
    )
    logged_returns = to_go[log.starts[:-1]]
    found = {
        "wis": _interval(importance.shares_of_value(gamma), sample_size, generator),
        "fqe": _interval(fqe, log.size, generator),
        "dr": _interval(dr, log.size, generator),
        "logged": _interval(logged_returns, log.size, generator),
        "gain": _interval(dr - logged_returns, log.size, generator),
        "effective_sample_size": sample_size,
        "episodes": log.size,
        "behaviour": "fitted" if log.log_probs is None else "logged",
        "unsupported_share": _unsupported_share(log, is_unsupported, log_ratios),
    }
    is_smoothed = own_log_probs is None and inputs.layout.num_values > 0
    returns = logged_returns[importance.weights[log.starts[1:] - 1] > 0]
    has_one_return = (
        len(returns) >= _ENOUGH_EPISODES
        and (returns != np.median(returns)).sum() < _LEAST_OTHER_RETURNS
    )
    return found | _verdict(found, is_smoothed, has_one_return)


def _unsupported_share(log: Log, is_unsupported: Array, log_ratios: Array) -> float:
    """The share of the episodes in which the policy leaves the fitted behaviour's support.

    A Gaussian overlooks gaps between logged values. But the ratios average the share of the
    policy's actions that the behaviour takes at all, so a mean far below 1 shows those.
    """
    ratios = np.exp(log_ratios.clip(max=30))
    reached = ratios.mean() + 3 * ratios.std() / math.sqrt(len(ratios))
    strays = np.logical_or.reduceat(is_unsupported, log.starts[:-1]).mean()
    return float(max(strays, 1 - reached if reached < _LEAST_REACHED else 0))


def is_supported(found: dict[str, Any]) -> bool:
    """Whether the log holds enough of what the policy does, by the result of `estimate_on`."""
    return bool(found["unsupported_share"] <= _MOST_UNSUPPORTED)


def _choices(
    policy: Policy, log: Log, generator: np.random.Generator | None
) -> tuple[Tree, Array | None]:
    """The policy's action in each row; and if it explores, its likelihood of each logged one."""
    if generator is not None and not policy.has_likelihood:
        raise ConfigError(
            "The chances of this policy's actions are not known, for it is a script, or has noisy "
            "layers or action connectors. Leave explore out."
        )
    chosen = allocate(log.form.actions.space, len(log))
    log_probs = None if generator is None else np.zeros(len(log))
    for rows, observed, actions in follow(policy, log, generator):
        put(chosen, rows, actions)
        if log_probs is not None:
            log_probs[rows] = policy.log_likelihood(observed, take(log.actions, rows))
    return chosen, log_probs


def _greedy_log_probs(
    behaviour: Behaviour, model: tuple[Array, ...], logged: Array, own: Array, episodes: int
) -> Array:
    """The log-likelihood of the logged actions under a deterministic policy.

    A discrete choice matches the logged one or it does not. A continuous value never does, so it is
    smoothed into a Gaussian (Kallus and Zhou 2018), narrower than the behaviour's by Scott's rule.
    """
    options, log_std = model[0].shape[1], model[2]
    agrees = (logged[:, :options] == own[:, :options]).all(1)
    narrowed = log_std - math.log(episodes) / (log_std.shape[1] + 4)
    return np.where(agrees, behaviour.log_density(logged, own[:, options:], narrowed), -np.inf)


def _interval(
    shares: Array, sample_size: float, generator: np.random.Generator
) -> dict[str, float]:
    """The mean of the episodes' shares, and its bootstrap interval. That is widened as Student's is
    for a small sample. Many episodes are resampled in random blocks."""
    value = float(shares.mean())
    if sample_size < 2:
        return {"value": value, "low": -math.inf, "high": math.inf}
    blocks = np.bincount(generator.permutation(len(shares)) % _MOST_BLOCKS, shares - value)
    means = generator.choice(blocks, (_RESAMPLES, len(blocks))).sum(1) / len(shares)
    upper = (1 + CONFIDENCE) / 2
    widening = stats.t.ppf(upper, sample_size - 1) / stats.norm.ppf(upper)
    widening *= math.sqrt(sample_size / (sample_size - 1))
    low, high = (value + widening * np.quantile(means, [1 - upper, upper])).tolist()
    return {"value": value, "low": min(low, value), "high": max(high, value)}


def _verdict(found: dict[str, Any], is_smoothed: bool, has_one_return: bool) -> dict[str, Any]:
    doubts, notes = [], []
    if not is_supported(found):
        share = found["unsupported_share"]
        doubts.append(
            f"The estimates cannot be trusted: in {share:.0%} of the logged episodes the policy "
            "does what the log has no support for, so nothing in it says what would follow. Keep "
            "the policy nearer to the log, or log more varied actions."
        )
    if (size := found["effective_sample_size"]) < _ENOUGH_EPISODES:
        doubts.append(
            f"wis cannot be trusted: its weights leave an effective {size:.1f} of "
            f"{found['episodes']:,} episodes. fqe and dr rest on a fitted model, whose own error "
            "their intervals hold only in part."
        )
    if found["behaviour"] == "fitted":
        notes.append(
            "The log has no action_prob, so the behaviour was fitted to it. wis and dr take that "
            "fit as true, and all estimates assume that obs has all that the decisions used."
        )
    if has_one_return:
        notes.append(
            "Nearly all the episodes that follow the policy have one return, so the intervals say "
            "nothing of rarer outcomes."
        )
    if is_smoothed:
        notes.append("For wis and dr, the policy's values were spread by a little Gaussian noise.")
    return {"trusted": not doubts, "notes": doubts + notes}


def json_ready(found: dict[str, Any]) -> dict[str, Any]:
    """The result with None for the ends of an unbounded interval, which JSON cannot hold."""
    return found | {
        name: {key: x if math.isfinite(x) else None for key, x in found[name].items()}
        for name in ("wis", "fqe", "dr", "logged", "gain")
    }
