"""From observations to actions in one call. `networks/distributions.py` is the reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.kernels.compiling import helper, kernel
from rondo.kernels.dense import predict

MASKED_LOGIT = -1e30  # Finite, so that a probability of 0 times its logarithm is 0.
LOG_STD_LIMIT = 20.0
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@helper
def clip_log_std(log_std: float) -> float:
    return min(max(log_std, -LOG_STD_LIMIT), LOG_STD_LIMIT)


@helper
def log_sum_exp(logits: NDArray[Any], row: int, start: int, stop: int) -> float:
    peak = logits[row, start]
    for i in range(start + 1, stop):
        peak = max(peak, logits[row, i])
    total = np.float32(0)
    for i in range(start, stop):
        total += np.exp(logits[row, i] - peak)
    return float(peak + np.log(total))


@kernel
def act(
    weights: NDArray[Any],
    layers: NDArray[Any],
    free_log_std: NDArray[Any],
    choice_sizes: NDArray[Any],
    obs: NDArray[Any],
    mask: NDArray[Any],
    choice_noise: NDArray[Any],
    value_noise: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Actions, their log-probabilities, and the parameters of their distributions.

    An empty `mask` allows everything. With an empty `free_log_std` the head gives the deviations.
    """
    outputs = predict(weights, layers, obs)
    rows, width = outputs.shape
    choices, logits, values = len(choice_sizes), choice_noise.shape[1], value_noise.shape[1]
    actions = np.empty((rows, choices + values), np.float32)
    logp = np.empty(rows, np.float32)
    parameters = np.empty((rows, logits + 2 * values), np.float32)
    for row in range(rows):
        for i in range(logits + 2 * values):
            parameters[row, i] = outputs[row, i] if i < width else free_log_std[i - width]
        for i in range(mask.shape[1]):
            if not mask[row, i]:
                parameters[row, i] = MASKED_LOGIT
        total, start = 0.0, 0
        for choice in range(choices):
            stop = start + choice_sizes[choice]
            best, best_score = start, -math.inf
            for i in range(start, stop):
                score = parameters[row, i] + choice_noise[row, i]
                if score > best_score:
                    best, best_score = i, score
            actions[row, choice] = best - start
            total += parameters[row, best] - log_sum_exp(parameters, row, start, stop)
            start = stop
        for i in range(values):
            log_std, noise = clip_log_std(parameters[row, logits + values + i]), value_noise[row, i]
            actions[row, choices + i] = parameters[row, logits + i] + math.exp(log_std) * noise
            total -= 0.5 * noise * noise + log_std + HALF_LOG_2PI
        logp[row] = total
    return actions, logp, parameters
