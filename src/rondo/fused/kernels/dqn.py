"""The gradient of DQN's loss for one batch. `algorithms/dqn.py` has the loss itself."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.dense import GRADS, OUTPUTS, backward, forward, grid
from rondo.maths.compiling import helper, kernel


@helper
def _q_values(
    weights: NDArray[Any], layers: NDArray[Any], head: int, obs: NDArray[Any], work: NDArray[Any]
) -> NDArray[Any]:
    forward(weights, layers, obs, work)
    q = grid(work, OUTPUTS, layers[head], len(obs)).copy()
    if head < len(layers) - 1:
        values = grid(work, OUTPUTS, layers[-1], len(obs))
        for row in range(len(q)):
            total = np.float32(0)
            for action in range(q.shape[1]):
                total += q[row, action]
            for action in range(q.shape[1]):
                q[row, action] += values[row, 0] - total / q.shape[1]
    return q


@kernel
def dqn_gradient(
    weights: NDArray[Any],
    target_weights: NDArray[Any],
    gradient: NDArray[Any],
    layers: NDArray[Any],
    head: int,
    work: NDArray[Any],
    double: bool,
    huber: bool,
    obs: NDArray[Any],
    next_obs: NDArray[Any],
    next_mask: NDArray[Any],
    actions: NDArray[Any],
    rewards: NDArray[Any],
    discounts: NDArray[Any],
    importance: NDArray[Any],
) -> tuple[float, float, float, NDArray[Any]]:
    """Fill `gradient`. Return the loss, the mean Q, the mean absolute TD error, and each row's.

    `head` is the layer with an output for each action. If another follows, it is the dueling value.
    """
    count, dueling = len(obs), head < len(layers) - 1
    next_q = _q_values(target_weights, layers, head, next_obs, work)
    ranking = _q_values(weights, layers, head, next_obs, work) if double else next_q
    q = _q_values(weights, layers, head, obs, work)
    grads, value_grads = (
        grid(work, GRADS, layers[head], count),
        grid(work, GRADS, layers[-1], count),
    )
    errors = np.empty(count, np.float32)
    loss = q_total = error_total = 0.0
    for row in range(count):
        best, best_rank = 0, -math.inf
        for action in range(q.shape[1]):
            if next_mask[row, action] and ranking[row, action] > best_rank:
                best, best_rank = action, ranking[row, action]
        error = q[row, actions[row]] - (rewards[row] + discounts[row] * next_q[row, best])
        linear = huber and abs(error) > 1
        loss += importance[row] * (abs(error) - 0.5 if linear else 0.5 * error * error)
        slope = importance[row] * (math.copysign(1.0, error) if linear else error) / count
        for action in range(q.shape[1]):
            grads[row, action] = -slope / q.shape[1] if dueling else 0.0
        grads[row, actions[row]] += slope
        if dueling:
            value_grads[row, 0] = slope
        errors[row] = abs(error)
        q_total += q[row, actions[row]]
        error_total += abs(error)
    backward(weights, layers, obs, work, gradient)
    return loss / count, q_total / count, error_total / count, errors
