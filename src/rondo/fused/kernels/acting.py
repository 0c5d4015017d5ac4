"""From observations to actions in one call. `networks/distributions.py` is the reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.passes import rows_forward
from rondo.fused.kernels.vectors import inlined
from rondo.maths.compiling import kernel
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT, MASKED_LOGIT
from rondo.maths.scaling import standardise


@inlined
def _log_sum_exp(logits: NDArray[Any], row: int, start: int, stop: int) -> float:
    peak, total = logits[row, start], np.float32(0)
    for i in range(start + 1, stop):
        peak = max(peak, logits[row, i])
    for i in range(start, stop):
        total += np.exp(logits[row, i] - peak)
    return np.float64(peak) + np.log(total)  # type: ignore[no-any-return]


@kernel
def log_softmax(parameters: NDArray[Any], choice_sizes: NDArray[Any]) -> NDArray[Any]:
    """A copy in which each choice's logits have become log-probabilities."""
    logs, start = parameters.copy(), 0
    for size in choice_sizes:
        for row in range(len(logs)):
            shift = _log_sum_exp(logs, row, start, start + size)
            for i in range(start, start + size):
                logs[row, i] -= shift
        start += size
    return logs


@kernel
def act(
    board: NDArray[Any],
    program: NDArray[Any],
    weights: NDArray[Any],
    transform: NDArray[Any],
    squash_mean: bool,
    choice_sizes: NDArray[Any],
    obs: NDArray[Any],
    mask: NDArray[Any],
    noise: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """`choose`, from the outputs of a program without memory."""
    inputs = standardise(obs, transform)
    outputs = rows_forward(board, program, weights, inputs, np.bool_(False))[0]
    return choose(squash_mean, choice_sizes, outputs, mask, noise)


@kernel
def choose(
    squash_mean: bool,
    choice_sizes: NDArray[Any],
    outputs: NDArray[Any],
    mask: NDArray[Any],
    noise: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Actions, their log-probabilities, and the parameters of their distributions, which are the
    first columns of `outputs`. An empty `mask` allows everything."""
    rows, choices, logits = len(outputs), len(choice_sizes), 0
    for size in choice_sizes:
        logits += size
    values = noise.shape[1] - logits
    actions = np.empty((rows, choices + values), np.float32)
    logp = np.empty(rows, np.float32)
    parameters = np.empty((rows, logits + 2 * values), np.float32)
    for row in range(rows):
        for i in range(logits + 2 * values):
            parameters[row, i] = outputs[row, i]
        for i in range(logits, logits + values if squash_mean else 0):
            parameters[row, i] = np.tanh(parameters[row, i])
        for i in range(mask.shape[1]):
            if not mask[row, i]:
                parameters[row, i] = MASKED_LOGIT
        total, start = 0.0, 0
        for choice in range(choices):
            stop = start + choice_sizes[choice]
            best, best_score = start, -math.inf
            for i in range(start, stop):
                score = parameters[row, i] + noise[row, i]
                if score > best_score:
                    best, best_score = i, score
            actions[row, choice] = best - start
            total += parameters[row, best] - _log_sum_exp(parameters, row, start, stop)
            start = stop
        for i in range(values):
            log_std = min(max(parameters[row, logits + values + i], -LOG_STD_LIMIT), LOG_STD_LIMIT)
            normal = noise[row, logits + i]
            actions[row, choices + i] = parameters[row, logits + i] + math.exp(log_std) * normal
            total -= 0.5 * normal * normal + log_std + HALF_LOG_2PI
        logp[row] = total
    return actions, logp, parameters
