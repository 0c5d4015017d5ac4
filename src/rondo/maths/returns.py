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
    worth = np.append(values.astype(np.float64), 0.0)
    errors = rewards + gamma * worth[successors] - worth[:rows]
    return linked_sums(errors, np.full(rows, gamma * lambda_), successors)


def explained_variance(targets: Array, predictions: Array) -> float:
    """1 for a perfect critic, 0 for one no better than a constant; floored at -1."""
    spread = np.var(targets, dtype=np.float64)
    if spread == 0:
        return 0.0
    return max(-1.0, float(1 - np.var(targets - predictions, dtype=np.float64) / spread))
