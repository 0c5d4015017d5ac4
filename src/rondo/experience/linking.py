"""Kernels that link rows to their successors. `Table` and `Replay` explain the terms.

A replay learner needs them every few env steps, so NumPy's call overhead would be most of the work.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.maths.compiling import checked_kernel

TERMINATED, OPEN = -1, -2  # Successors that name no row.
STARTS_EPISODE, LOST = -1, -2  # Predecessors that name none.
Ints = NDArray[np.int64]


@checked_kernel
def link_rows(
    slots: Ints, first: NDArray[Any], is_final: NDArray[Any], terminations: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints]:
    """Find the successor of each row that a `TableWriter` holds.

    Each row of `terminations` has a slot and the number of rows when it ended, in time order.

    Returns the closed rows; for each, its decision, its reward (the successor's row, or after all
    rows the termination's number) and its `next`; the tail; and the open rows that were acted on.
    """
    size = len(slots)
    latest, reward_at = np.full(slots.max() + 1, -1), np.full(size, OPEN)
    ending = 0
    for row in range(size + 1):
        while ending < len(terminations) and terminations[ending, 1] == row:
            reward_at[latest[terminations[ending, 0]]] = size + ending
            latest[terminations[ending, 0]] = -1
            ending += 1
        if row < size:
            if latest[slots[row]] >= 0 and not first[row]:
                reward_at[latest[slots[row]]] = row
            latest[slots[row]] = row

    lists, place = np.empty((6, size), np.int64), np.empty(size, np.int64)
    closed, decisions, rewards, successors, tail, waiting = (
        lists[0], lists[1], lists[2], lists[3], lists[4], lists[5]
    )  # fmt: skip
    count = tails = waits = decision = 0
    for row in range(size):
        if reward_at[row] != OPEN:
            closed[count], decisions[count], rewards[count] = row, decision, reward_at[row]
            place[row] = count
            count += 1
        else:
            if not first[row]:
                tail[tails] = row
                tails += 1
            if not is_final[row]:
                waiting[waits] = row
                waits += 1
        decision += not is_final[row]
    for index in range(tails):
        place[tail[index]] = count + index
    for index in range(count):
        successors[index] = place[rewards[index]] if rewards[index] < size else TERMINATED
    return (
        closed[:count], decisions[:count], rewards[:count], successors[:count],
        tail[:tails], waiting[:waits],
    )  # fmt: skip


@checked_kernel
def admit_rows(
    slots: Ints,
    first: NDArray[Any],
    successors: Ints,
    latest: Ints,
    ring_next: Ints,
    ring_previous: Ints,
    added: int,
    oldest: int,
) -> tuple[Ints, int, int]:
    """Link a table's rows and then its tail into a ring. Returns where each lies, or -1 if later
    rows have overwritten it, and the ring's new `added` and `oldest`."""
    capacity, size = len(ring_next), len(slots)
    predecessors, serials = np.full(size, -1), np.empty(size, np.int64)
    for row in range(len(successors)):
        if successors[row] >= 0:
            predecessors[successors[row]] = row
    began = added
    for row in range(size):
        serials[row] = latest[slots[row]]  # An earlier table's tail, which this row completes.
        if first[row] or predecessors[row] >= 0 or serials[row] < oldest:
            serials[row] = added
            added += 1
    oldest, places = max(oldest, added - capacity), np.full(size, -1)
    for row in range(size):
        latest[slots[row]] = serials[row]
        if serials[row] < oldest:
            continue
        place = places[row] = serials[row] % capacity
        successor = successors[row] if row < len(successors) else OPEN
        ring_next[place] = serials[successor] if successor >= 0 else successor
        if predecessors[row] >= 0:
            ring_previous[place] = serials[predecessors[row]]
        elif serials[row] >= began:
            ring_previous[place] = STARTS_EPISODE if first[row] else LOST
    return places, added, oldest


@checked_kernel
def look_ahead(
    rows: Ints,
    ring_next: Ints,
    ring_rewards: NDArray[Any],
    barriers: NDArray[Any],
    n_step: int,
    gamma: float,
) -> tuple[Ints, NDArray[Any], NDArray[Any]]:
    """Where up to n steps lead from each row, their discounted rewards, and the last discount.
    Rewards are a matrix, and empty `barriers` stop nothing."""
    next_rows, discounts = np.empty_like(rows), np.empty(len(rows), np.float32)
    rewards = np.zeros((len(rows), ring_rewards.shape[1]), np.float32)
    for index in range(len(rows)):
        row, discount = rows[index], np.float32(1)
        for _ in range(n_step):
            for member in range(rewards.shape[1]):
                rewards[index, member] += discount * ring_rewards[row, member]
            if ring_next[row] == TERMINATED:
                row, discount = rows[index], np.float32(0)
                break
            row, discount = ring_next[row] % len(ring_next), discount * np.float32(gamma)
            if ring_next[row] == OPEN or (len(barriers) > 0 and barriers[row]):
                break
        next_rows[index], discounts[index] = row, discount
    return next_rows, rewards, discounts
