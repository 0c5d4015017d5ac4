"""Replay: a Table as a ring."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rondo.experience.priorities import Priorities
from rondo.experience.table import Table
from rondo.kernels.linking import OPEN, STARTS_EPISODE, admit_rows, look_ahead
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    leaves,
    map_tree,
    put,
    take,
    tree_from_state,
    tree_to_state,
    zeros_like,
)

_NO_BARRIERS = np.zeros(0, bool)
_LINK_BYTES, _PRIORITY_BYTES = 16, 8


@dataclass(slots=True)
class Transitions:
    """Sampled entries, and where up to n steps led from each."""

    rows: Array
    next_rows: Array  # The row itself where the agent terminated.
    rewards: Array  # Discounted sums.
    discounts: Array  # What the value at `next_rows` counts for: 0 after a termination.
    weights: Array  # Importance weights; all 1 unless sampling is prioritised.


class Replay:
    """Each observation is stored once. Entries link to their neighbours by serial number, and
    entry `serial` lies at row `serial % capacity`.

    A successor is always newer than its predecessor, so the ring drops the predecessor first and
    no `next` ever dangles. A table's tail is stored too; when the runner later closes such a row,
    it is completed in place, so episodes stay linked across fragments. Until then, or for good,
    its `next` is OPEN.
    """

    def __init__(self, example: Columns, capacity: int, alpha: float | None = None) -> None:
        """`example` has one row of every column to keep. `alpha` asks for priorities."""
        self.capacity = capacity
        self.columns: Columns = zeros_like(example, capacity)
        self.next, self.previous = np.zeros(capacity, np.int64), np.zeros(capacity, np.int64)
        self.priorities = None if alpha is None else Priorities(capacity, alpha)
        self._added = self._oldest = 0
        self._latest = np.zeros(0, np.int64)  # Each slot's newest entry.

    def clear(self) -> None:
        self._added = self._oldest = 0
        self._latest = np.zeros(0, np.int64)
        if self.priorities is not None:
            self.priorities = Priorities(self.capacity, self.priorities.alpha)

    @staticmethod
    def bytes_per_row(example: Columns, prioritised: bool) -> int:
        data: int = sum(leaf.nbytes for leaf in leaves(example))
        return data + _LINK_BYTES + prioritised * _PRIORITY_BYTES

    def __len__(self) -> int:
        return self._added - self._oldest

    def add(self, table: Table) -> None:
        closed = len(table)
        slots = np.concatenate([table.columns["slots"], table.tail["slots"]])
        first = np.concatenate([table.columns["first"], table.tail["first"]])
        if (unseen := slots.max() + 1 - len(self._latest)) > 0:
            self._latest = np.concatenate([self._latest, np.full(unseen, -1)])
        links = self._latest, self.next, self.previous
        rows, self._added, self._oldest = admit_rows(
            slots, first, table.next, *links, self._added, self._oldest
        )
        may_be_lapped = self._oldest > 0 and rows.min() < 0
        for part, places in (table.columns, rows[:closed]), (table.tail, rows[closed:]):
            if may_be_lapped:
                part, places = take(part, np.flatnonzero(places >= 0)), places[places >= 0]
            for name, column in self.columns.items():
                if name in part:
                    put(column, places, part[name])
                elif name == "action_mask":
                    column[places] = True
        if self.priorities is not None:
            rows = rows[rows >= 0]
            self.priorities.admit(rows, self.next[rows] != OPEN)

    def sample(
        self,
        generator: np.random.Generator,
        count: int,
        n_step: int,
        gamma: float,
        *,
        beta: float = 1.0,
        history: int = 0,
    ) -> Transitions | None:
        """`count` closed entries that still have the `history` entries before them, or None if
        there are none. The n steps stop early at the end of an episode or of what is known, and
        at entries marked in the column `barrier`, if there is one."""

        def usable(rows: Array) -> Array:
            closed: Array = self.next[rows] != OPEN
            return closed & self.history(rows, history)[1] if history else closed

        if self.priorities is None:
            rows = self._draw(lambda n: self._uniform(generator, n), count, usable, generator)
        else:
            priorities = self.priorities
            rows = self._draw(lambda n: priorities.draw(generator, n), count, usable, generator)
        if rows is None:
            return None

        paid, barriers = self.columns["rewards"], self.columns.get("barrier", _NO_BARRIERS)
        next_rows, rewards, discounts = look_ahead(
            rows, self.next, paid.reshape(self.capacity, -1), barriers, n_step, gamma
        )
        rewards = rewards.reshape(count, *paid.shape[1:])
        if self.priorities is None:
            return Transitions(rows, next_rows, rewards, discounts, np.ones(count, np.float32))
        return Transitions(rows, next_rows, rewards, discounts, self.priorities.weights(rows, beta))

    def _uniform(self, generator: np.random.Generator, count: int) -> Array:
        offsets = (generator.random(count) * len(self)).astype(np.int64)
        return (self._oldest + offsets) % self.capacity

    def _draw(
        self,
        propose: Callable[[int], Array],
        count: int,
        usable: Callable[[Array], Array],
        generator: np.random.Generator,
    ) -> Array | None:
        if not len(self):
            return None
        rows = propose(count)
        for _ in range(8):
            unusable = (~usable(rows)).nonzero()[0]
            if not len(unusable):
                return rows
            rows[unusable] = propose(len(unusable))
        # Few entries are usable, as in a ring that has only just begun: find them all.
        stored = self._stored_rows()
        candidates, unusable = stored[usable(stored)], np.flatnonzero(~usable(rows))
        if not len(candidates):
            return None
        rows[unusable] = generator.choice(candidates, len(unusable))
        return rows

    def history(self, rows: Array, length: int) -> tuple[list[tuple[Array, Array]], Array]:
        """Oldest first, the `length` entries before `rows` and then `rows`, each with whether it
        starts its episode (which repeats as needed); and whether none of them has been dropped."""
        previous = self.previous[rows]
        steps, intact = [(rows, previous == STARTS_EPISODE)], np.ones(len(rows), bool)
        for _ in range(length):
            known = previous >= self._oldest
            intact &= known | (previous == STARTS_EPISODE)
            rows = np.where(known, previous % self.capacity, rows)
            previous = self.previous[rows]
            steps.append((rows, previous == STARTS_EPISODE))
        return steps[::-1], intact

    def _stored_rows(self) -> Array:
        return np.arange(self._oldest, self._added) % self.capacity

    def get_state(self) -> State:
        """The entries oldest first, so that a ring of any capacity can take them."""
        rows = self._stored_rows()
        return {
            "added": self._added,
            "entries": tree_to_state(
                take((self.columns, self.next, self.previous), rows), copy=False
            ),
            "latest": self._latest.copy(),
            "priorities": None if self.priorities is None else self.priorities.get_state(rows),
        }

    def set_state(self, state: State) -> None:
        entries = tree_from_state(state["entries"], copy=False)
        self.clear()
        self._added = state["added"]
        self._oldest = self._added - min(len(entries[1]), self.capacity)
        rows, newest = self._stored_rows(), slice(len(entries[1]) - len(self), None)
        own = self.columns, self.next, self.previous
        map_tree(lambda column, saved: put(column, rows, saved[newest]), own, entries)
        self._latest = np.array(state["latest"])
        if self.priorities is not None:
            self.priorities.admit(rows, self.next[rows] != OPEN)
            if state["priorities"] is not None:
                self.priorities.set_state(state["priorities"], rows)
