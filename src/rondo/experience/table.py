"""One policy's experience: a row for each decision, in columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rondo.maths.trees import Array, Columns, State, concatenate, tree_from_state, tree_to_state

TERMINATED = -1


@dataclass(slots=True)
class Table:
    """Closed rows, whose reward is complete and whose successor is known.

    `next[i]` names row i's successor, the same agent's next observation: a later row, or
    `len(table) + j` for row j of the `tail`, or TERMINATED. The tail holds observations only:
    the last of a truncated episode, and those that the end of the fragment left without an
    outcome. Rows and tail both have the columns `obs`, `slots` (which agent of which env) and
    `first` (whether an agent's episode starts here).
    """

    columns: Columns
    tail: Columns
    next: Array
    weights_version: int = 0  # Of the weights that the runner held when it cut the table.

    def __len__(self) -> int:
        return len(self.next)

    @staticmethod
    def join(tables: Sequence["Table"]) -> "Table":
        if len(tables) == 1:
            return tables[0]
        successors = []
        row_start, tail_start = 0, sum(map(len, tables))
        for table in tables:
            shift = np.where(table.next < len(table), row_start, tail_start - len(table))
            successors.append(np.where(table.next == TERMINATED, TERMINATED, table.next + shift))
            row_start += len(table)
            tail_start += len(table.tail["slots"])
        return Table(
            join_columns([table.columns for table in tables]),
            join_columns([table.tail for table in tables]),
            np.concatenate(successors),
            min(table.weights_version for table in tables),
        )

    def get_state(self) -> State:
        arrays = tree_to_state((self.columns, self.tail, self.next))
        return {"arrays": arrays, "weights_version": self.weights_version}

    @staticmethod
    def from_state(state: State) -> "Table":
        columns, tail, successors = tree_from_state(state["arrays"])
        return Table(columns, tail, successors, state["weights_version"])


def join_columns(parts: list[Columns]) -> Columns:
    names = max(parts, key=len)
    if "action_mask" in names:
        # An env may send a mask with some observations only; no mask allows every action.
        width = names["action_mask"].shape[1]
        parts = [
            p
            if "action_mask" in p
            else {**p, "action_mask": np.ones((len(p["slots"]), width), bool)}
            for p in parts
        ]
    return {name: concatenate([part[name] for part in parts]) for name in names}
