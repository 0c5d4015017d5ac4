"""From observations to actions in one call. `networks/distributions.py` is the reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.activations import exp
from rondo.fused.kernels.dense import predict
from rondo.maths.compiling import helper, kernel
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT, MASKED_LOGIT
from rondo.maths.scaling import standardise


@helper
def clip_log_std(log_std: float) -> float:
    """A log deviation, within its limits."""
    return min(max(log_std, -LOG_STD_LIMIT), LOG_STD_LIMIT)


@helper
def exponentials(values: NDArray[Any]) -> NDArray[Any]:
    """A new array with e^x of each value."""
    result = np.empty(values.shape, np.float32)
    inputs, outputs = values.reshape(-1), result.reshape(-1)
    for i in range(len(inputs)):
        outputs[i] = exp(inputs[i])
    return result


@kernel
def log_softmax(parameters: NDArray[Any], choice_sizes: NDArray[Any]) -> NDArray[Any]:
    """A copy in which each choice's logits have become log-probabilities."""
    logs, start = parameters.copy(), 0
    for size in choice_sizes:
        for row in range(len(logs)):
            peak = logs[row, start]
            for i in range(start + 1, start + size):
                peak = max(peak, logs[row, i])
            for i in range(start, start + size):
                logs[row, i] -= peak
        start += size
    weights, start = exponentials(logs), 0
    for size in choice_sizes:
        for row in range(len(logs)):
            total = np.float32(0)
            for i in range(start, start + size):
                total += weights[row, i]
            shift = np.log(total)
            for i in range(start, start + size):
                logs[row, i] -= shift
        start += size
    return logs


@kernel
def act(
    weights: NDArray[Any],
    layers: NDArray[Any],
    transform: NDArray[Any],
    free_log_std: NDArray[Any],
    squash_mean: bool,
    choice_sizes: NDArray[Any],
    obs: NDArray[Any],
    mask: NDArray[Any],
    noise: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Actions, their log-probabilities, and the parameters of their distributions.

    An empty `mask` allows everything. With an empty `free_log_std` the head gives the deviations.
    """
    outputs = predict(weights, layers, standardise(obs, transform))
    rows, width = outputs.shape
    choices, logits = len(choice_sizes), 0
    for size in choice_sizes:
        logits += size
    values = noise.shape[1] - logits
    actions = np.empty((rows, choices + values), np.float32)
    logp = np.empty(rows, np.float32)
    parameters = np.empty((rows, logits + 2 * values), np.float32)
    for row in range(rows):
        for i in range(logits + 2 * values):
            parameters[row, i] = outputs[row, i] if i < width else free_log_std[i - width]
        for i in range(logits, logits + values if squash_mean else 0):
            parameters[row, i] = np.tanh(parameters[row, i])
        for i in range(mask.shape[1]):
            if not mask[row, i]:
                parameters[row, i] = MASKED_LOGIT
    logs = log_softmax(parameters, choice_sizes)
    for row in range(rows):
        total, start = 0.0, 0
        for choice in range(choices):
            stop = start + choice_sizes[choice]
            best, best_score = start, -math.inf
            for i in range(start, stop):
                score = parameters[row, i] + noise[row, i]
                if score > best_score:
                    best, best_score = i, score
            actions[row, choice] = best - start
            total += logs[row, best]
            start = stop
        for i in range(values):
            log_std = clip_log_std(parameters[row, logits + values + i])
            normal = noise[row, logits + i]
            actions[row, choices + i] = parameters[row, logits + i] + math.exp(log_std) * normal
            total -= 0.5 * normal * normal + log_std + HALF_LOG_2PI
        logp[row] = total
    return actions, logp, parameters
