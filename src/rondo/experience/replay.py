"""The replay buffer: a Table's columns in a ring."""

from typing import Any

import numpy as np

from rondo.experience.lending import cancel_postponed, lent_or_copied, now_or_later
from rondo.experience.linking import OPEN, STARTS_EPISODE, admit_rows
from rondo.experience.priorities import Priorities
from rondo.experience.table import Table
from rondo.maths.lazy import LazyArray, put_newest, ring_rows, take_lazily
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    Tree,
    leaves,
    map_tree,
    put,
    take,
    zeros_like,
)

_LINK_BYTES, _PRIORITY_BYTES = 16, 8


class Replay:
    """The store of a replay learner, from which samplers draw.

    Each observation is stored once. Entries link to their neighbours by serial number, and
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
        self.usual_columns = frozenset(example)
        self.next, self.previous = np.zeros(capacity, np.int64), np.zeros(capacity, np.int64)
        self.priorities = None if alpha is None else Priorities(capacity, alpha)
        self._added = self._oldest = 0
        self._latest = np.zeros(0, np.int64)  # Each slot's newest entry.

    def clear(self) -> None:
        """Forget every entry. The rings keep their values, so a lent state stays valid."""
        cancel_postponed(self)
        self._added = self._oldest = 0
        self._latest = np.zeros(0, np.int64)
        if self.priorities is not None:
            self.priorities = Priorities(self.capacity, self.priorities.alpha)

    @staticmethod
    def bytes_per_row(example: Columns, prioritised: bool) -> int:
        """The memory that one entry takes."""
        data: int = sum(leaf.nbytes for leaf in leaves(example))
        return data + _LINK_BYTES + prioritised * _PRIORITY_BYTES

    def __len__(self) -> int:
        return self._added - self._oldest

    @property
    def oldest(self) -> int:
        """The serial number of the oldest entry that it still holds."""
        return self._oldest

    def add(self, table: Table) -> None:
        """Store a table's rows and its tail, over the oldest entries."""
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

    def keep_extras(self, example: Columns) -> list[str]:
        """From now on keep these columns besides the usual ones, and no others.

        Returns:
            The names of those that are new, in which earlier entries have zeros.
        """
        usual = {name: ring for name, ring in self.columns.items() if name in self.usual_columns}
        new: list[str] = []
        self.columns = usual | _rings_for(example, self.columns, self.capacity, new)
        return new

    def rows_at(self, offsets: Array) -> Array:
        """The rows of the entries that lie this many places after the oldest."""
        rows: Array = (self._oldest + offsets) % self.capacity
        return rows

    def history(self, rows: Array, length: int) -> tuple[list[tuple[Array, Array]], Array]:
        """The `length` steps that lead up to each of `rows`.

        Returns:
            For those steps and then `rows` themselves, oldest first: their rows, and whether each
            starts its episode. An episode's first step repeats where there is no earlier one.
            And for each of `rows`, whether the ring still holds all of its history.
        """
        previous = self.previous[rows]
        steps, intact = [(rows, previous == STARTS_EPISODE)], np.ones(len(rows), bool)
        for _ in range(length):
            known = previous >= self._oldest
            intact &= known | (previous == STARTS_EPISODE)
            rows = np.where(known, previous % self.capacity, rows)
            previous = self.previous[rows]
            steps.append((rows, previous == STARTS_EPISODE))
        return steps[::-1], intact

    def get_state(self) -> State:
        """The entries oldest first, so that a ring of any capacity can take them. They are copies,
        except inside `lending()`."""
        rings = self.columns, self.next, self.previous
        rows = ring_rows(self._oldest, len(self), self.capacity)
        entries = map_tree(lambda ring: lent_or_copied(take_lazily(ring, rows)), rings)
        return {
            "added": self._added,
            "entries": _as_state(entries),
            "latest": self._latest.copy(),
            "priorities": None if self.priorities is None else self.priorities.get_state(rows),
        }

    def set_state(self, state: State, reward_factor: float = 1.0) -> None:
        """Take the newest entries that fit. A state that does not suit `columns` is a ValueError,
        and changes nothing."""
        entries = _from_state(state["entries"])
        extras = {k: v for k, v in entries[0].items() if k not in self.usual_columns}
        columns = {k: v for k, v in self.columns.items() if k in self.usual_columns}
        columns |= _rings_for(extras, self.columns, self.capacity, [])
        pairs: list[tuple[Array, Any]] = []
        map_tree(lambda *pair: pairs.append(pair), (columns, self.next, self.previous), entries)
        added, count, latest = state["added"], len(entries[1]), np.array(state["latest"], np.int64)
        if type(added) is not int or added < count or latest.ndim != 1:
            raise ValueError("its replay's counters do not fit its entries")
        for ring, saved in pairs:
            if saved.shape != (wanted := (count, *ring.shape[1:])):
                raise ValueError(f"its replay has a column of shape {saved.shape}, not {wanted}")
        if self.priorities is not None and state["priorities"] is not None:
            self.priorities.check_state(state["priorities"], count)

        def load() -> None:
            kept, self.columns = min(count, self.capacity), columns
            self._added, self._oldest, self._latest = added, added - kept, latest
            rows = ring_rows(self._oldest, kept, self.capacity)
            try:
                for ring, saved in pairs:
                    put_newest(ring, rows, saved)
                if reward_factor != 1:
                    columns["rewards"] *= reward_factor
                if self.priorities is not None:
                    self.priorities.set_state(state["priorities"], rows, self.next)
            except BaseException:
                self.clear()  # Its columns would be from different runs.
                raise

        now_or_later(self, load)


def _rings_for(example: Columns, rings: Columns, capacity: int, new: list[str]) -> Columns:
    """A ring for each column of `example`, at any depth of dicts: the one in `rings` if that has
    its shape, widened if need be, or else an empty one, whose name is added to `new`."""

    def shapes(tree: Tree) -> Tree:
        return map_tree(lambda leaf: list(leaf.shape[1:]), tree)

    def widened(ring: Array, values: Array) -> Array:
        fits = np.can_cast(values.dtype, ring.dtype, "same_kind")
        return ring if fits else ring.astype(values.dtype)

    found = {}
    for name, branch in example.items():
        ring = rings.get(name)
        if isinstance(branch, dict):
            found[name] = _rings_for(branch, ring if isinstance(ring, dict) else {}, capacity, new)
        elif ring is not None and shapes(ring) == shapes(branch):
            found[name] = map_tree(widened, ring, branch)
        else:
            found[name] = zeros_like(branch, capacity)
            new.append(name)
    return found


def _as_state(tree: Tree) -> Any:
    """As `tree_to_state`, but leaving lazy arrays as they are."""
    if isinstance(tree, dict):
        return {"dict": [[key, _as_state(branch)] for key, branch in tree.items()]}
    return list(map(_as_state, tree)) if isinstance(tree, tuple) else tree


def _from_state(state: Any) -> Tree:
    if isinstance(state, dict):
        return {key: _from_state(branch) for key, branch in state["dict"]}
    if isinstance(state, list):
        return tuple(map(_from_state, state))
    return state if isinstance(state, LazyArray) else np.asarray(state)
