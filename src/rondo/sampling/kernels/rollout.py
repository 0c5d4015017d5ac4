"""Many steps of compiled envs and their policy in one call. `EnvStepper` is the reference: the
rows are those that it would write, in the same order."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rondo.envs.compiled.kernels import NOBODY, start_one, step_all
from rondo.envs.compiled.pointers import pointer
from rondo.fused.kernels.acting import act
from rondo.maths.compiling import helper, kernel
from rondo.maths.trees import Array
from rondo.sampling.kernels.seeds import episode_seed

# A leaf of the observation is a row of these: where it lies and its place in KINDS; how many
# numbers it has and the place of the first among all; and where it goes in the input and the mask.
OFFSET, KIND, COUNT, FIRST, INPUT_AT, MASK_AT, IS_ONE_HOT = range(7)
KINDS = "float32 int64 float64 int8 uint8 int16 uint16 int32 uint32 uint64".split()  # noqa: SIM905
NOT_THERE = -1
# An action's number is a column of these. A choice has its first option as its CENTRE.
CENTRE, RADIUS, LOW, HIGH = range(4)
CHOICE, SINGLE, DOUBLE, WHOLE = range(4)  # Forms of action.
FINE, IN_START, IN_ADVANCE, IN_OBSERVATION, IN_POLICY = range(5)  # Where a fault lies.

# Without fast maths, actions are the same to the last bit as those that NumPy stretches.
_exact = partial(helper, fastmath=False)
_whole: Any = np.int64  # Numba would compile a helper anew for each literal that it is given.


class Records(NamedTuple):
    """The arrays that `roll_out` fills."""

    # A row for each observation, but for the first step's and those that await the next decision.
    obs: Array
    rewards: Array
    slots: Array
    first: Array
    last_looks: Array  # The rows that ended a truncated episode.
    # A row for each decision.
    actions: Array
    logp: Array
    parameters: Array
    # A row for each termination.
    terminations: Array  # Its slot, and how many observations came before it.
    last_rewards: Array
    final_obs: Array
    # A row for each finished episode.
    spans: Array  # The step at which it ended, and its length.
    returns: Array

    @classmethod
    def empty(cls, steps: int, obs: int, actions: int, parameters: int, final: bool) -> "Records":
        """Room for `steps` env steps, with matrices of these widths."""
        new, whole, single = np.empty, np.int64, np.float32
        return cls(
            *(new((2 * steps, obs), whole), new(2 * steps), new(2 * steps, whole)),
            *(new(2 * steps, bool), new(steps, whole)),
            *(new((steps, actions), single), new(steps, single), new((steps, parameters), single)),
            *(new((steps, 2), whole), new(steps), new((steps * final, obs), whole)),
            *(new((steps, 2), whole), new(steps)),
        )


@_exact
def _number(address: int, kind: int, index: int) -> Any:
    if kind == 0:
        return np.float64(pointer(address, np.float32)[index])
    if kind == 1:
        return np.float64(pointer(address, np.int64)[index])
    if kind == 2:
        return pointer(address, np.float64)[index]
    if kind == 3:
        return np.float64(pointer(address, np.int8)[index])
    if kind == 4:
        return np.float64(pointer(address, np.uint8)[index])
    if kind == 5:
        return np.float64(pointer(address, np.int16)[index])
    if kind == 6:
        return np.float64(pointer(address, np.uint16)[index])
    if kind == 7:
        return np.float64(pointer(address, np.int32)[index])
    if kind == 8:
        return np.float64(pointer(address, np.uint32)[index])
    return np.float64(pointer(address, np.uint64)[index])


@_exact
def _read(
    obs: Array, start: int, stop: int, leaves: Array, options: Array, inputs: Array, masks: Array
) -> int:
    """Fill these envs' rows of the network's input and of the masks. Returns an env that observes
    NaN, infinity or an unknown choice. `options` has each number's first option and their count."""
    for leaf in range(len(leaves)):
        kind, first, mask_at = leaves[leaf, KIND], leaves[leaf, FIRST], leaves[leaf, MASK_AT]
        count, is_one_hot = leaves[leaf, COUNT], leaves[leaf, IS_ONE_HOT]
        for env in range(start, stop):
            address = np.int64(obs.ctypes.data) + 8 * obs.shape[1] * env + leaves[leaf, OFFSET]
            column = leaves[leaf, INPUT_AT]
            for index in range(count):
                value = _number(address, kind, index)
                lowest, size = options[first + index, 0], options[first + index, 1]
                if not (lowest <= value < lowest + size if size else math.isfinite(value)):
                    return env
                if mask_at != NOT_THERE:
                    masks[env, mask_at + index] = value != 0
                if is_one_hot:
                    for option in range(size):
                        inputs[env, column + option] = lowest + option == value
                    column += size
                else:
                    inputs[env, column] = value
                    column += 1
    return NOBODY


@_exact
def _free_the_stuck(masks: Array, choice_sizes: Array) -> None:
    """`ActionLayout.usable_mask`, in place."""
    for env in range(len(masks)):
        start = 0
        for size in choice_sizes:
            is_stuck = True
            for option in range(start, start + size):
                is_stuck &= not masks[env, option]
            for option in range(start, start + size):
                masks[env, option] |= is_stuck
            start += size


@_exact
def _for_envs(actions: Array, form: int, fit: Array, words: Array) -> None:
    """Write the network's actions as the envs take them. `ClipActions` is the reference."""
    values = pointer(np.int64(words.ctypes.data), np.float64)
    for env in range(len(words)):
        for i in range(words.shape[1]):
            value = fit[CENTRE, i] + fit[RADIUS, i] * np.float64(actions[env, i])
            if form != CHOICE:
                value = np.rint(value) if form == WHOLE else value
                value = np.minimum(np.maximum(value, fit[LOW, i]), fit[HIGH, i])
            if form in (CHOICE, WHOLE):
                words[env, i] = np.int64(value)
            else:
                value = np.float64(np.float32(value)) if form == SINGLE else value
                values[env * words.shape[1] + i] = value


@_exact
def _is_finite(values: Array) -> bool:
    is_finite = True
    for value in values.flat:
        is_finite &= math.isfinite(value)
    return is_finite


@_exact
def _copy(source: Array, start: int, count: int, target: Array, at: int) -> None:
    """`target[at : at + count] = source[start : start + count]`, for matrices of equal width."""
    width, giver, taker = source.shape[1], source.flat, target.flat
    for i in range(count * width):
        taker[at * width + i] = giver[start * width + i]


@partial(kernel, calls=("envs/compiled", "fused/kernels"), fastmath=False)
def roll_out(
    envs: tuple[Array, Array, int, Array],
    episodes: tuple[Array, Array, Array, Array, Array],
    counts: tuple[int, int, int, int],
    actor: tuple[Any, ...],
    reading: tuple[Array, Array, Array, Array, Array, bool],
    playing: tuple[bool, bool, int, Array, Array, Array],
    noise: Array,
    records: tuple[Array, ...],
) -> tuple[int, ...]:
    """A step of all envs for each `len(addresses)` rows of `noise`, which is used from its end.

    envs: `CompiledBatch.arguments`.
    episodes: by env, the last reward, the return, the step at which it started, its seed, and the
        address of the block that takes over at its next reset.
    counts: the batch's steps so far; and the key, number and stride of the episodes to come.
    actor: `FusedActor.arguments`.
    reading: the arguments of `_read`, the sizes of the choices, and whether the observation that
        ends a terminated episode is needed.
    playing: whether the network is a user's, whose outputs must be finite; whether tanh is applied
        to actions; the arguments of `_for_envs`; and `endings`.

    Returns the place of any fault and its env; the number of steps; and how many rows, last looks,
    terminations and episodes it has written into `records`, the fields of `Records`.
    """
    addresses, obs, obs_at, saved = envs
    rewards, returns, started_at, seeds, successors = episodes
    now, key, number, stride = counts
    leaves, options, inputs, masks, choice_sizes, keeps_final = reading
    is_custom, squashes, form, fit, words, endings = playing
    width, total = len(addresses), len(noise)
    seen, seen_rewards, slots, first, last_looks = records[:5]
    actions, logp, parameters, terminations, last_rewards, final_obs, spans, scores = records[5:]
    zero, one = _whole(0), _whole(1)
    rows = looks = terminated = ended = step = zero
    place, failed = FINE, _whole(NOBODY)

    while step * width < total:
        failed = _read(obs, zero, width, leaves, options, inputs, masks)
        if failed != NOBODY:
            place = IN_OBSERVATION
            break
        if step:
            _copy(obs, zero, width, seen, rows)
            for env in range(width):
                seen_rewards[rows + env], slots[rows + env] = rewards[env], env
                first[rows + env] = started_at[env] == now + step
            rows += width
        _free_the_stuck(masks, choice_sizes)
        drawn = noise[total - (step + 1) * width : total - step * width]
        chosen, chosen_logp, distributions = act(*(actor + (inputs, masks, drawn)))  # noqa: RUF005
        if is_custom and not _is_finite(distributions):
            place = IN_POLICY
            break
        for env in range(width):
            logp[step * width + env] = chosen_logp[env]
            for i in range(chosen.shape[1] if squashes else 0):
                chosen[env, i] = math.tanh(chosen[env, i])
        _copy(chosen, zero, width, actions, step * width)
        _copy(distributions, zero, width, parameters, step * width)
        _for_envs(chosen, form, fit, words)

        step += 1
        count, failed = step_all(addresses, obs, obs_at, saved, words, rewards, returns, endings)
        if failed != NOBODY:
            place = IN_ADVANCE
            break
        before = rows
        for index in range(count):
            env, is_terminal = endings[index, 0], endings[index, 1]
            if keeps_final or not is_terminal:
                if _read(obs, env, env + 1, leaves, options, inputs, masks) != NOBODY:
                    place, failed = IN_OBSERVATION, env
                    break
                target, at = (final_obs, terminated) if is_terminal else (seen, rows)
                _copy(obs, env, one, target, at)
            if is_terminal:
                terminations[terminated, 0], terminations[terminated, 1] = env, before
                last_rewards[terminated] = rewards[env]
                terminated += 1
            else:
                seen_rewards[rows], slots[rows], first[rows] = rewards[env], env, False
                last_looks[looks] = rows
                rows, looks = rows + 1, looks + 1
            scores[ended] = returns[env]
            spans[ended, 0], spans[ended, 1] = now + step, now + step - started_at[env]
            seeds[env] = episode_seed(key, number + stride * ended)
            ended += 1
            rewards[env], returns[env], started_at[env] = 0.0, 0.0, now + step
            addresses[env] = successors[env]
            if not start_one(addresses, obs, obs_at, saved, env, seeds[env]):
                place, failed = IN_START, env
                break
        if place != FINE:
            break
    return place, failed, step, rows, looks, terminated, ended
