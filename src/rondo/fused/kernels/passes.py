"""A program's passes over a batch, in blocks that stay in the cache.

A batch is sequences: `inputs` of (sequences, steps, numbers), each one's first `states`, and their
`lengths`. Without memory they are one step long, and `lengths` is empty. A block's tiles lie step
by step. Blocks are dealt into *shards* by the batch's size alone, each shard has a gradient of its
own, and these are summed in order. So no result depends on which thread ran which shard.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.layers import (
    BACKWARD,
    FEATURES,
    FORWARD,
    INPUTS,
    OUTPUT_AT,
    OUTPUTS,
    STATE,
)
from rondo.fused.kernels.threads import MOST_THREADS, THREADS, job_of, share
from rondo.fused.kernels.vectors import (
    LANES,
    Pointer,
    add_to,
    aligned,
    at,
    call_at,
    inlined,
    load,
    store,
)
from rondo.maths.compiling import helper, kernel

Array = NDArray[Any]
BLOCK = 128  # Rows, or about as many steps of sequences.
SPARE = 5 * 16  # Numbers for aligning a buffer, and for `add_outer_product` to read past its end.


@inlined
def plan(program: Array, count: int, steps: int) -> tuple[int, int, int, int]:
    """The sequences in a block, the blocks, the shards, and the numbers in a block's `values`."""
    size = LANES * max(1, min(BLOCK // steps, count + LANES - 1) // LANES)
    blocks = (count + size - 1) // size
    return size, blocks, min(blocks, MOST_THREADS), size * steps * program[0, FEATURES]


@helper
def to_tiles(
    tiles: Pointer, features: int, rows: Pointer, stride: int, picked: Array, width: int
) -> None:
    """Copy the first `width` numbers of some rows into tiles, and fill the last with zeros."""
    for i in range(width if len(picked) % LANES else 0):
        store(tiles, len(picked) // LANES * features + i, 0)
    for n in range(len(picked)):
        row, cell = (
            at(rows, picked[n] * stride),
            at(tiles, n // LANES * features * LANES + n % LANES),
        )
        for i in range(width):
            cell[i * LANES] = row[i]


@helper
def _from_tiles(
    tiles: Pointer, features: int, rows: Pointer, stride: int, picked: Array, width: int
) -> None:
    for n in range(len(picked)):
        row, cell = (
            at(rows, picked[n] * stride),
            at(tiles, n // LANES * features * LANES + n % LANES),
        )
        for i in range(width):
            row[i] = cell[i * LANES]


@helper
def extent(lengths: Array, picked: Array) -> tuple[int, int]:
    """The steps of a block, and the tiles of each step."""
    steps = 1
    for n in range(len(picked) if len(lengths) else 0):
        steps = max(steps, lengths[picked[n]])
    return steps, (len(picked) + LANES - 1) // LANES


@helper
def forward_block(
    program: Array,
    weights: Array,
    batch: tuple[Array, Array, Array],
    picked: Array,
    values: Pointer,
) -> None:
    """Compute the `values` of the picked sequences."""
    inputs, states, lengths = batch
    features, width, memory = program[0, FEATURES], program[0, INPUTS], program[0, STATE]
    (steps, tiles), after = extent(lengths, picked), program[0, OUTPUT_AT] + program[0, OUTPUTS]
    to_tiles(at(values, width * LANES), features, at(states, 0), states.shape[1], picked, memory)
    for step in range(steps):
        now = at(values, step * tiles * features * LANES)
        to_tiles(now, features, at(inputs, step * width), inputs.shape[1] * width, picked, width)
        for tile in range(tiles if step else 0):
            for i in range(memory):
                before = load(now, (tile - tiles) * features + after + i)
                store(now, tile * features + width + i, before)
        for n in range(tiles * LANES if step else 0):
            if n >= len(picked) or lengths[picked[n]] <= step:  # So that no padding overflows.
                for i in range(width, width + memory):
                    now[(n // LANES * features + i) * LANES + n % LANES] = 0
        call_at(program[0, FORWARD], program, weights, now, tiles)


@helper
def clear(floats: Pointer, count: int) -> None:
    """Write zeros."""
    for i in range(count):
        floats[i] = 0


@helper
def backward_block(
    program: Array,
    weights: Array,
    values: Pointer,
    grads: Pointer,
    steps: int,
    tiles: int,
    gradient: Pointer,
    to_inputs: bool | np.bool_,
) -> None:
    """Carry the outputs' `grads` back through time, and add to `gradient`; or with `to_inputs`,
    carry them on to the inputs, and leave `gradient` alone."""
    features, width = program[0, FEATURES], program[0, INPUTS]
    after = program[0, OUTPUT_AT] + program[0, OUTPUTS]
    for step in range(steps - 1, -1, -1):
        now, by_now = (
            at(values, step * tiles * features * LANES),
            at(grads, step * tiles * features * LANES),
        )
        summed = 0 if step or to_inputs else steps * tiles
        address, flag = program[0, BACKWARD], np.int64(to_inputs)
        call_at(address, program, weights, now, by_now, tiles, flag, gradient, summed)
        for tile in range(tiles if step else 0):
            for i in range(program[0, STATE]):
                later = load(by_now, tile * features + width + i)
                add_to(by_now, (tile - tiles) * features + after + i, later)


@helper
def shard_gradient(gradient: Array, others: Array, shard: int) -> Pointer:
    """A shard's own gradient, cleared. The first shard's is the result itself."""
    own = at(others, (shard - 1) * len(gradient)) if shard else at(gradient, 0)
    clear(own, len(gradient))
    return own


@helper
def sum_shards(gradient: Array, others: Array) -> None:
    """Add the other shards' gradients to the first's."""
    for shard in range(len(others)):
        for i in range(len(gradient)):
            gradient[i] += others[shard, i]


@helper
def _forward_shard(arguments: Any, shard: int, worker: int) -> None:
    program, weights, batch, order, work, remembers, outputs = arguments
    size, blocks, shards, numbers = plan(program, len(order), outputs.shape[1])
    features, width = program[0, FEATURES], outputs.shape[2]
    for block in range(shard, blocks, shards):
        picked = order[block * size : (block + 1) * size]
        values = at(aligned(work), (block if remembers else worker) * numbers)
        forward_block(program, weights, batch, picked, values)
        steps, tiles = extent(batch[2], picked)
        for step in range(steps):
            found = at(values, (step * tiles * features + program[0, OUTPUT_AT]) * LANES)
            _from_tiles(
                found, features, at(outputs, step * width), outputs.shape[1] * width, picked, width
            )


@kernel
def run_forward(
    board: Array,
    program: Array,
    weights: Array,
    batch: tuple[Array, Array, Array],
    order: Array,
    remembers: bool,
) -> tuple[Array, Array]:
    """Each step's outputs, with the next state after them if there is only one step; and, if it
    `remembers`, the values that `run_backward` needs. `order` lists every sequence."""
    count, steps = len(order), batch[0].shape[1]
    _, blocks, shards, numbers = plan(program, count, steps)
    work = np.empty((blocks if remembers else board[THREADS]) * numbers + SPARE, np.float32)
    width = program[0, OUTPUTS] + (program[0, STATE] if steps == 1 else 0)
    outputs = np.empty((count, steps, width), np.float32)
    arguments = program, weights, batch, order, work, remembers, outputs
    share(board, job_of(_forward_shard, arguments), shards, arguments)
    return outputs, work


@helper
def _backward_shard(arguments: Any, shard: int, worker: int) -> None:
    program, weights, lengths, order, work, by_outputs, scratch, gradient, others, by_inputs = (
        arguments
    )
    size, blocks, shards, numbers = plan(program, len(order), by_outputs.shape[1])
    features, (_, length, width) = program[0, FEATURES], by_outputs.shape
    own, grads = shard_gradient(gradient, others, shard), at(aligned(scratch), worker * numbers)
    for block in range(shard, blocks, shards):
        picked = order[block * size : (block + 1) * size]
        steps, tiles = extent(lengths, picked)
        clear(grads, steps * tiles * features * LANES)
        for step in range(steps):
            given = at(grads, (step * tiles * features + program[0, OUTPUT_AT]) * LANES)
            to_tiles(given, features, at(by_outputs, step * width), length * width, picked, width)
        values = at(aligned(work), block * numbers)
        backward_block(program, weights, values, grads, steps, tiles, own, not len(gradient))
        inputs = by_inputs.shape[1]
        _from_tiles(grads, features, at(by_inputs, 0), inputs, picked, inputs)


@kernel
def run_backward(
    board: Array,
    program: Array,
    weights: Array,
    lengths: Array,
    order: Array,
    work: Array,
    by_outputs: Array,
    gradient: Array,
) -> Array:
    """Fill `gradient`, given the gradient with respect to the outputs, which is 0 in any padding.
    If `gradient` is empty, return that with respect to the first step's inputs."""
    _, _, shards, numbers = plan(program, len(order), by_outputs.shape[1])
    scratch = np.empty(board[THREADS] * numbers + SPARE, np.float32)
    others = np.empty((shards - 1, len(gradient)), np.float32)
    by_inputs = np.empty((len(order), 0 if len(gradient) else program[0, INPUTS]), np.float32)
    arguments = (
        program,
        weights,
        lengths,
        order,
        work,
        by_outputs,
        scratch,
        gradient,
        others,
        by_inputs,
    )
    share(board, job_of(_backward_shard, arguments), shards, arguments)
    sum_shards(gradient, others)
    return by_inputs


@helper
def rows_forward(
    board: Array, program: Array, weights: Array, rows: Array, remembers: Any
) -> tuple[Array, Array]:
    """`run_forward` for a matrix of inputs, and a program without memory."""
    (count, width), no_lengths = rows.shape, np.empty(0, np.int64)
    batch, order = (rows.reshape(count, 1, width), rows, no_lengths), np.empty(count, np.int64)
    for row in range(count):
        order[row] = row
    outputs, work = run_forward(board, program, weights, batch, order, remembers)
    return outputs.reshape(count, outputs.shape[2]), work
