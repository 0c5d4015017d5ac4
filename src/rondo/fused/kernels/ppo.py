"""The gradient of PPO's loss for one minibatch. `algorithms/ppo.py` has the loss itself."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.acting import clip_log_std, exponentials, log_softmax
from rondo.fused.kernels.activations import exp
from rondo.fused.kernels.dense import GRADS, OUTPUTS, backward, forward, gather, grid
from rondo.maths.compiling import kernel
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT, MASKED_LOGIT

METRICS = ("total_loss", "policy_loss", "vf_loss", "vf_loss_unclipped", "entropy", "mean_kl_loss")
OLD_LOGP, ADVANTAGE, VALUE_TARGET = range(3)  # The columns of `targets`.


@kernel
def ppo_gradient(
    weights: NDArray[Any],
    gradient: NDArray[Any],
    layers: NDArray[Any],
    policy_head: int,
    free_log_std_at: int,
    choice_sizes: NDArray[Any],
    work: NDArray[Any],
    all_obs: NDArray[Any],
    actions: NDArray[Any],
    old: NDArray[Any],
    targets: NDArray[Any],
    coefficients: NDArray[Any],
    totals: NDArray[Any],
    rows: NDArray[Any],
) -> float:
    """Fill `gradient`, add the METRICS to `totals`, and return the loss.

    The last layer is the value head. `free_log_std_at` is the deviations' place in `weights`,
    or -1 when the policy head gives them. `old` comes from `log_softmax`.
    """
    clip, vf_clip, vf_coeff = coefficients[0], coefficients[1], coefficients[2]
    entropy_coeff, kl_coeff = coefficients[3], coefficients[4]
    count, choices = len(rows), len(choice_sizes)
    values = actions.shape[1] - choices
    logits = old.shape[1] - 2 * values
    obs, old = gather(all_obs, rows), gather(old, rows)
    actions, targets = gather(actions, rows), gather(targets, rows)
    forward(weights, layers, obs, work)
    outputs = grid(work, OUTPUTS, layers[policy_head], count)
    grads = grid(work, GRADS, layers[policy_head], count)
    predictions = grid(work, OUTPUTS, layers[-1], count)
    prediction_slopes = grid(work, GRADS, layers[-1], count)

    free = free_log_std_at >= 0
    for i in range(values if free else 0):
        gradient[free_log_std_at + i] = 0
    for row in range(count):
        for i in range(logits):
            if old[row, i] < MASKED_LOGIT / 2:  # What the runner masked is masked again.
                outputs[row, i] = MASKED_LOGIT
    logs = log_softmax(outputs, choice_sizes)
    probabilities, old_probabilities = exponentials(logs), exponentials(old)
    # For each distribution parameter, the slope of log p and that of the entropy and KL terms.
    logp_slope, other_slope = np.empty(old.shape[1]), np.empty(old.shape[1])
    policy_loss = vf_loss = vf_unclipped = entropy = kl = 0.0
    share = 1 / count

    for row in range(count):
        logp, start = 0.0, 0
        for choice in range(choices):
            stop, chosen = start + choice_sizes[choice], start + int(actions[row, choice])
            logp += logs[row, chosen]
            spread = 0.0
            for i in range(start, stop):
                logp_slope[i] = other_slope[i] = 0.0
                if old[row, i] > MASKED_LOGIT / 2:
                    p, old_p = probabilities[row, i], old_probabilities[row, i]
                    spread -= p * logs[row, i]
                    kl += old_p * (old[row, i] - logs[row, i])
                    logp_slope[i], other_slope[i] = -p, kl_coeff * (p - old_p)
            for i in range(start, stop):
                other_slope[i] -= entropy_coeff * logp_slope[i] * (logs[row, i] + spread)
            logp_slope[chosen] += 1
            entropy += spread
            start = stop
        for i in range(values):
            at_mean, at_std = logits + i, logits + values + i
            raw = weights[free_log_std_at + i] if free else outputs[row, at_std]
            log_std, old_log_std = clip_log_std(raw), clip_log_std(old[row, at_std])
            precision = math.exp(-2 * log_std)
            error = actions[row, choices + i] - outputs[row, at_mean]
            drift = outputs[row, at_mean] - old[row, at_mean]
            mismatch = (math.exp(2 * old_log_std) + drift * drift) * precision
            logp -= 0.5 * error * error * precision + log_std + HALF_LOG_2PI
            entropy += log_std + 0.5 + HALF_LOG_2PI
            kl += log_std - old_log_std + 0.5 * (mismatch - 1)
            inside = abs(raw) <= LOG_STD_LIMIT
            logp_slope[at_mean] = error * precision
            other_slope[at_mean] = kl_coeff * drift * precision
            logp_slope[at_std] = inside * (error * error * precision - 1)
            other_slope[at_std] = inside * (kl_coeff * (1 - mismatch) - entropy_coeff)

        advantage = targets[row, ADVANTAGE]
        ratio = exp(np.float32(logp - targets[row, OLD_LOGP]))
        clipped = ratio > 1 + clip if advantage > 0 else ratio < 1 - clip
        policy_loss -= advantage * (min(max(ratio, 1 - clip), 1 + clip) if clipped else ratio)
        push = 0.0 if clipped else -advantage * ratio
        for i in range(len(logp_slope)):
            slope = share * (push * logp_slope[i] + other_slope[i])
            if i < grads.shape[1]:
                grads[row, i] = slope
            else:
                gradient[free_log_std_at + i - grads.shape[1]] += slope

        miss = predictions[row, 0] - targets[row, VALUE_TARGET]
        capped = miss * miss > vf_clip
        vf_unclipped += miss * miss
        vf_loss += vf_clip if capped else miss * miss
        prediction_slopes[row, 0] = 0.0 if capped else 2 * vf_coeff * miss * share

    backward(weights, layers, obs, work, gradient)
    loss = policy_loss + vf_coeff * vf_loss - entropy_coeff * entropy + kl_coeff * kl
    for i, total in enumerate((loss, policy_loss, vf_loss, vf_unclipped, entropy, kl)):
        totals[i] += total * share
    return float(loss * share)
