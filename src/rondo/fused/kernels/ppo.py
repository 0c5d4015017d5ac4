"""The gradient of PPO's loss for one minibatch. `algorithms/ppo.py` has the loss itself."""

from typing import Any

import numpy as np

from rondo.fused.kernels.activations import clamp, exp
from rondo.fused.kernels.layers import FEATURES, OUTPUT_AT, OUTPUTS
from rondo.fused.kernels.passes import (
    SPARE,
    Array,
    backward_block,
    clear,
    extent,
    forward_block,
    plan,
    shard_gradient,
    sum_shards,
    to_tiles,
)
from rondo.fused.kernels.threads import THREADS, job_of, share
from rondo.fused.kernels.vectors import (
    LANES,
    Pointer,
    aligned,
    at,
    full,
    load,
    log,
    store,
    total,
    where,
)
from rondo.maths.compiling import helper, kernel
from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT, MASKED_LOGIT

METRICS = ("total_loss", "policy_loss", "vf_loss", "vf_loss_unclipped", "entropy", "mean_kl_loss")
# The columns of `records`. After the old policy's parameters, as `log_softmax` leaves them, come
# the actions.
COUNTS, OLD_LOGP, ADVANTAGE, VALUE_TARGET, OLD = range(5)
CLIP, VF_CLIP, VF_COEFF, ENTROPY_COEFF, KL_COEFF = range(5)  # The `coefficients`.
_ALLOWED = MASKED_LOGIT / 2  # Above it, the runner did not mask an option.


@helper
def _tile_loss(
    outputs: Pointer,
    grads: Pointer,
    record: Pointer,
    width: int,
    choice_sizes: Array,
    coefficients: Array,
    weight: float,
    sums: Pointer,
) -> None:
    """`outputs` are the policy's `width` parameters and then the value. They are overwritten."""
    clip, entropy_coeff, kl_coeff = (
        coefficients[CLIP],
        coefficients[ENTROPY_COEFF],
        coefficients[KL_COEFF],
    )
    old, actions, choices = (
        at(record, OLD * LANES),
        at(record, (OLD + width) * LANES),
        len(choice_sizes),
    )
    logp, entropy, kl, start = full(0), full(0), full(0), 0
    # Each output becomes the slope of log p, and `grads` gets that of the entropy and KL terms.
    for choice in range(choices):
        stop, peak = start + choice_sizes[choice], full(MASKED_LOGIT)
        for i in range(start, stop):
            logit = where(load(old, i) > _ALLOWED, load(outputs, i), MASKED_LOGIT)
            store(outputs, i, logit)
            peak = where(logit < peak, peak, logit)
        mass, weighted = full(0), full(0)
        for i in range(start, stop):
            shifted = load(outputs, i) - peak
            odds = where(shifted < -80.0, 0, exp(shifted))
            store(grads, i, odds)
            mass, weighted = mass + odds, weighted + odds * shifted
        shift = log(mass)
        spread = shift - weighted / mass
        for i in range(start, stop):
            log_p, p = load(outputs, i) - peak - shift, load(grads, i) / mass
            old_p = where(load(old, i) < -80.0, 0, exp(load(old, i)))
            chosen = load(actions, choice) == i - start
            logp += where(chosen, log_p, 0)
            kl += old_p * (load(old, i) - log_p)
            store(outputs, i, chosen - p)
            store(grads, i, kl_coeff * (p - old_p) + entropy_coeff * p * (log_p + spread))
        entropy, start = entropy + spread, stop
    values = (width - start) // 2
    for i in range(values):
        at_mean, at_std = start + i, start + values + i
        log_std = clamp(load(outputs, at_std), -LOG_STD_LIMIT, LOG_STD_LIMIT)
        old_log_std = clamp(load(old, at_std), -LOG_STD_LIMIT, LOG_STD_LIMIT)
        inside, precision = log_std == load(outputs, at_std), exp(-2.0 * log_std)
        error = load(actions, choices + i) - load(outputs, at_mean)
        drift = load(outputs, at_mean) - load(old, at_mean)
        mismatch = exp(2.0 * (old_log_std - log_std)) + drift * drift * precision
        logp -= 0.5 * error * error * precision + log_std + HALF_LOG_2PI
        entropy += log_std + (0.5 + HALF_LOG_2PI)
        kl += log_std - old_log_std + 0.5 * (mismatch - 1.0)
        store(outputs, at_mean, error * precision)
        store(grads, at_mean, kl_coeff * drift * precision)
        store(outputs, at_std, inside * (error * error * precision - 1.0))
        store(grads, at_std, inside * (kl_coeff * (1.0 - mismatch) - entropy_coeff))

    counts, advantage = load(record, COUNTS), load(record, ADVANTAGE)
    ratio = exp(logp - load(record, OLD_LOGP))
    clipped = where(advantage > 0.0, ratio > 1 + clip, ratio < 1 - clip)
    gain = advantage * where(clipped, clamp(ratio, 1 - clip, 1 + clip), ratio)
    push = where(clipped, 0, gain)
    for i in range(width):
        store(grads, i, where(counts, (load(grads, i) - push * load(outputs, i)) * weight, 0))
    miss = where(counts, load(outputs, width) - load(record, VALUE_TARGET), 0)
    capped = miss * miss > coefficients[VF_CLIP]
    store(grads, width, where(capped, 0, miss * (2 * coefficients[VF_COEFF] * weight)))
    sums[1] -= total(where(counts, gain, 0))
    sums[2] += total(where(capped, coefficients[VF_CLIP], miss * miss))
    sums[3] += total(miss * miss)
    sums[4] += total(where(counts, entropy, 0))
    sums[5] += total(where(counts, kl, 0))


@helper
def _shard(arguments: Any, shard: int, worker: int) -> None:
    program, weights, choice_sizes, batch, records, coefficients, rows, weight = arguments[0]
    work, gradient, others, sums = arguments[1]
    (_, length, columns), features = records.shape, program[0, FEATURES]
    size, blocks, shards, numbers = plan(program, len(rows), length)
    values = aligned(at(work, worker * work.shape[1]))
    grads, record = at(values, numbers), at(values, 2 * numbers)
    own, width = shard_gradient(gradient, others, shard), program[0, OUTPUTS] - 1
    own_sums = at(sums, shard * sums.shape[1])
    clear(own_sums, len(METRICS))
    for block in range(shard, blocks, shards):
        picked = rows[block * size : (block + 1) * size]
        forward_block(program, weights, batch, picked, values)
        steps, tiles = extent(batch[2], picked)
        clear(grads, steps * tiles * features * LANES)
        for step in range(steps):
            to_tiles(
                record, columns, at(records, step * columns), length * columns, picked, columns
            )
            for tile in range(tiles):
                first = ((step * tiles + tile) * features + program[0, OUTPUT_AT]) * LANES
                _tile_loss(
                    at(values, first), at(grads, first), at(record, tile * columns * LANES),
                    width, choice_sizes, coefficients, weight, own_sums,
                )  # fmt: skip
        backward_block(program, weights, values, grads, steps, tiles, own, np.bool_(False))


@kernel
def ppo_gradient(
    board: Array,
    program: Array,
    weights: Array,
    gradient: Array,
    choice_sizes: Array,
    inputs: Array,
    states: Array,
    lengths: Array,
    records: Array,
    coefficients: Array,
    totals: Array,
    rows: Array,
) -> float:
    """Fill `gradient` from some rows or sequences, add the METRICS to `totals`, and return the
    loss. `records` is (sequences, steps, columns), like `inputs`."""
    counted = 0.0 if len(lengths) else float(len(rows))
    for n in range(len(rows) if len(lengths) else 0):
        for step in range(records.shape[1]):
            counted += records[rows[n], step, COUNTS]
    size, _, shards, numbers = plan(program, len(rows), records.shape[1])
    work = np.empty((board[THREADS], 2 * numbers + size * records.shape[2] + SPARE), np.float32)
    others = np.empty((shards - 1, len(gradient)), np.float32)
    sums = np.empty((shards, 32), np.float32)  # Two cache lines each, so threads share none.
    batch = inputs, states, lengths
    arguments = (
        (program, weights, choice_sizes, batch, records, coefficients, rows, 1 / counted),
        (work, gradient, others, sums),
    )
    share(board, job_of(_shard, arguments), shards, arguments)
    sum_shards(gradient, others)
    loss = 0.0
    for shard in range(shards):
        sums[shard, 0] = (
            sums[shard, 1]
            + coefficients[VF_COEFF] * sums[shard, 2]
            - coefficients[ENTROPY_COEFF] * sums[shard, 4]
            + coefficients[KL_COEFF] * sums[shard, 5]
        )
        loss += sums[shard, 0] / counted
        for i in range(len(METRICS)):
            totals[i] += sums[shard, i] / counted
    return loss
