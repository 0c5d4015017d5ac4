"""Returns and advantages over rows that are linked by a `next` index."""

import numpy as np

from rondo.maths.trees import Array


def linked_sums(terms: Array, factors: Array, successors: Array) -> Array:
    """Solve x[i] = terms[i] + factors[i] * x[successors[i]], with x = 0 outside the rows.

    Each pass doubles the distance that a row has summed over, so a chain of length n takes
    log2(n) vectorised passes.
    """
    end = len(terms)
    sums, reach = np.append(terms, 0.0), np.append(factors, 0.0)
    ahead = np.append(np.where((successors < 0) | (successors > end), end, successors), end)
    while ahead.min() < end:
        sums += reach * sums[ahead]
        reach *= reach[ahead]
        ahead = ahead[ahead]
    return sums[:end]


def generalised_advantages(
    rewards: Array, values: Array, successors: Array, gamma: float, lambda_: float
) -> Array:
    """GAE (Schulman et al. 2016, arXiv:1506.02438).

        delta[i] = r[i] + gamma * V[next[i]] - V[i]
        A[i] = delta[i] + gamma * lambda * A[next[i]]

    `values` covers the rows and then the tail. A successor of -1 is a termination, worth 0. One
    in the tail is a truncation or a cut: its value counts, and the trace stops.
    """
    rows = len(rewards)
    padded_values = np.append(values.astype(np.float64), 0.0)
    errors = rewards + gamma * padded_values[successors] - padded_values[:rows]
    return linked_sums(errors, np.full(rows, gamma * lambda_), successors)


def explained_variance(targets: Array, predictions: Array) -> float:
    """1 for a perfect critic, 0 for one no better than a constant; floored at -1."""
    spread = np.var(targets, dtype=np.float64)
    if spread == 0:
        return 0.0
    return max(-1.0, float(1 - np.var(targets - predictions, dtype=np.float64) / spread))


def vtrace(
    rewards: Array,
    values: Array,
    successors: Array,
    ratios: Array,
    gamma: float,
    lambda_: float,
    rho_limit: float,
) -> tuple[Array, Array]:
    """V-trace (Espeholt et al. 2018, arXiv:1802.01561), with `ratios` = pi / mu:

        delta[i] = min(rho_limit, ratio[i]) * (r[i] + gamma * V[next[i]] - V[i])
        v[i] - V[i] = delta[i] + gamma * lambda * min(1, ratio[i]) * (v - V)[next[i]]

    Returns the targets v, and the advantages r[i] + gamma * v[next[i]] - V[i], not yet weighted.
    `values` and `successors` are as for `generalised_advantages`; in the tail, v = V.
    """
    rows = len(rewards)
    padded_values = np.append(values.astype(np.float64), 0.0)
    errors = np.minimum(ratios, rho_limit) * (
        rewards + gamma * padded_values[successors] - padded_values[:rows]
    )
    targets = padded_values.copy()
    targets[:rows] += linked_sums(errors, gamma * lambda_ * np.minimum(ratios, 1), successors)
    return targets[:rows], rewards + gamma * targets[successors] - padded_values[:rows]
