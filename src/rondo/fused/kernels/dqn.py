"""The gradient of DQN's loss for one batch. `algorithms/dqn.py` has the loss itself."""

import math

import numpy as np

from rondo.fused.kernels.passes import Array, rows_forward, run_backward
from rondo.maths.compiling import kernel
from rondo.maths.scaling import standardise


@kernel
def dqn_gradient(
    board: Array,
    program: Array,
    weights: Array,
    target_program: Array,
    target_weights: Array,
    gradient: Array,
    transform: Array,
    reward_scale: float,
    double: bool,
    huber: bool,
    obs: Array,
    next_obs: Array,
    next_mask: Array,
    actions: Array,
    rewards: Array,
    discounts: Array,
    importance: Array,
) -> tuple[float, float, float, Array]:
    """Fill `gradient`. Return the loss and, in the env's units, the mean Q, the mean absolute TD
    error, and each row's. The loss is NaN if an action is not among the outputs."""
    count, next_obs, no = len(obs), standardise(next_obs, transform), np.bool_(False)
    next_q = rows_forward(board, target_program, target_weights, next_obs, no)[0]
    ranking = rows_forward(board, program, weights, next_obs, no)[0] if double else next_q
    q, work = rows_forward(board, program, weights, standardise(obs, transform), not no)
    grads, errors = np.empty((count, 1, q.shape[1]), np.float32), np.empty(count, np.float32)
    order = np.empty(count, np.int64)
    loss = q_total = error_total = 0.0
    for row in range(count):
        if not 0 <= actions[row] < q.shape[1]:
            return math.nan, 0.0, 0.0, errors
        best, best_rank = 0, -math.inf
        for action in range(q.shape[1]):
            grads[row, 0, action] = 0
            if next_mask[row, action] and ranking[row, action] > best_rank:
                best, best_rank = action, ranking[row, action]
        target = rewards[row] / reward_scale + discounts[row] * next_q[row, best]
        error = q[row, actions[row]] - target
        linear = huber and abs(error) > 1
        loss += importance[row] * (abs(error) - 0.5 if linear else 0.5 * error * error)
        slope = math.copysign(1.0, error) if linear else error
        grads[row, 0, actions[row]] = importance[row] * slope / count
        errors[row], order[row] = abs(error) * reward_scale, row
        q_total += q[row, actions[row]] * reward_scale
        error_total += errors[row]
    run_backward(board, program, weights, order[:0], order, work, grads, gradient)
    return loss / count, q_total / count, error_total / count, errors
