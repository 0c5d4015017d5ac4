"""Writing a Table a vector step at a time."""

import numpy as np

from rondo.experience.table import TERMINATED, Table
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    Tree,
    map_tree,
    put,
    take,
    tree_from_state,
    tree_to_state,
    zeros_like,
)

# As an index this is the buffers' last entry, which is never a row. Writes to the predecessor of
# an agent's first row land there, and need no test.
_NO_ROW = -1
_OPEN = -2


class TableWriter:
    """Rows for the agents of one policy. A slot is one agent of one env.

    A row opens when its agent observes, and closes when that agent observes again or ends.
    `cut` hands out the closed rows, and keeps the open ones for the next table.
    """

    def __init__(self, num_slots: int) -> None:
        self._size = 0
        self._capacity = 64
        self._latest = np.full(num_slots, _NO_ROW)
        self._observed: Columns = {}
        self._decided: Columns = {}
        self._outcomes: Columns = {
            "rewards": np.zeros(self._capacity, np.float32),
            "truncateds": np.zeros(self._capacity, bool),
            "next": np.full(self._capacity, _OPEN),
        }

    def observe(self, slots: Array, observed: Columns, rewards: Array) -> None:
        """Open a row for each slot. `rewards`, gathered since its last row, close that one."""
        start, stop = self._size, self._size + len(slots)
        if stop >= self._capacity:
            self._grow(2 * stop)
        self._size = stop
        rows, previous = np.arange(start, stop), self._latest[slots]
        self._outcomes["next"][previous] = rows
        self._outcomes["rewards"][previous] = rewards
        self._latest[slots] = rows
        self._write(self._observed, slice(start, stop), observed)
        if len(observed) < len(self._observed):
            self._observed["action_mask"][start:stop] = True

    def decide(self, count: int, decided: Columns) -> None:
        """Record what was decided for the `count` rows that were opened last."""
        self._write(self._decided, slice(self._size - count, self._size), decided)

    def terminate(self, slot: int, reward: float | Array) -> None:
        row = self._latest[slot]
        self._outcomes["next"][row] = TERMINATED
        self._outcomes["rewards"][row] = reward
        self._latest[slot] = _NO_ROW

    def truncate(self, slots: Array, observed: Columns, rewards: Array) -> None:
        """End the slots' episodes with a last observation, on which no one acts."""
        self._outcomes["truncateds"][self._latest[slots]] = True
        self.observe(slots, observed, rewards)
        self._latest[slots] = _NO_ROW

    def cut(self, weights_version: int = 0) -> Table | None:
        """Take the closed rows out, if there are any."""
        size, outcomes = self._size, self._outcomes
        closed = np.flatnonzero(outcomes["next"][:size] != _OPEN)
        if not len(closed):
            return None
        successors = outcomes["next"][closed]
        in_tail = np.zeros(size + 1, bool)
        in_tail[successors] = True
        in_tail[closed] = False
        tail = np.flatnonzero(in_tail[:size])
        # The extra entry sends -1 to itself, be it TERMINATED or _NO_ROW.
        place = np.full(size + 1, -1)
        place[closed] = np.arange(len(closed))
        place[tail] = np.arange(len(closed), len(closed) + len(tail))
        columns = {
            **_rows(self._observed, closed),
            **_rows(self._decided, closed),
            "rewards": outcomes["rewards"][closed],
            "terminateds": successors == TERMINATED,
            "truncateds": outcomes["truncateds"][closed],
        }
        table = Table(columns, _rows(self._observed, tail), place[successors], weights_version)

        carried = np.sort(self._latest[self._latest != _NO_ROW])
        for column in (*self._observed.values(), *self._decided.values()):
            put(column, slice(len(carried)), take(column, carried))
        place[carried] = np.arange(len(carried))
        self._latest = place[self._latest]
        outcomes["next"][:size] = _OPEN
        outcomes["truncateds"][:size] = False
        self._size = len(carried)
        return table

    def _write(self, buffers: Columns, rows: slice, values: Columns) -> None:
        for name, value in values.items():
            if name not in buffers:
                buffers[name] = zeros_like(value, self._capacity)
                if name == "action_mask":
                    buffers[name][:] = True  # Earlier rows had no mask.
            put(buffers[name], rows, value)

    def _grow(self, capacity: int) -> None:
        def grown(leaf: Array) -> Tree:
            larger = zeros_like(leaf, capacity)
            larger[: self._size] = leaf[: self._size]
            return larger

        self._observed, self._decided, self._outcomes = map_tree(
            grown, (self._observed, self._decided, self._outcomes)
        )
        self._outcomes["next"][self._size :] = _OPEN
        self._capacity = capacity

    def get_state(self) -> State:
        rows = take((self._observed, self._decided, self._outcomes), slice(self._size))
        return {"rows": tree_to_state(rows), "latest": self._latest.copy()}

    def set_state(self, state: State) -> None:
        self._observed, self._decided, self._outcomes = tree_from_state(state["rows"])
        self._latest = np.array(state["latest"])
        self._size = len(self._outcomes["next"])
        self._grow(2 * self._size + 64)


def _rows(columns: Columns, rows: Array) -> Columns:
    return {name: take(column, rows) for name, column in columns.items()}
