"""One policy's experience: a row for each decision, in columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rondo.experience.linking import TERMINATED
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    concatenate,
    count_rows,
    tree_from_state,
    tree_to_state,
)


@dataclass(slots=True)
class Table:
    """Closed rows, whose reward is complete and whose successor is known.

    `next[i]` names row i's successor, the same agent's next observation: a later row, or
    `len(table) + j` for row j of the `tail`, or TERMINATED. The tail holds observations only:
    the last of a truncated episode, and those that the end of the fragment left without an
    outcome. Rows and tail both have the columns `obs`, `slots` (which agent of which env) and
    `first` (whether an agent's episode starts here). Where a `DataSpec` asks for them, rows also
    have `next_obs` and `infos`. If simulators chose some actions, `is_imposed` says which.
    """

    columns: Columns
    tail: Columns
    next: Array
    weights_version: int = 0  # Of the weights that the runner held when it cut the table.
    # For a central critic: the env as a whole, at the moments that the column `joint_row` names.
    joint: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.next)

    @staticmethod
    def join(tables: Sequence["Table"]) -> "Table":
        """One table with the rows of all, in order."""
        if len(tables) == 1:
            return tables[0]
        successors, rows, tails = [], list[Columns](), list[Columns]()
        row_start, tail_start, joint_start = 0, sum(map(len, tables)), 0
        for table in tables:
            shift = np.where(table.next < len(table), row_start, tail_start - len(table))
            successors.append(np.where(table.next == TERMINATED, TERMINATED, table.next + shift))
            for joined, part in (rows, table.columns), (tails, table.tail):
                moved = {"joint_row": part["joint_row"] + joint_start} if table.joint else {}
                joined.append(part | moved)
            row_start += len(table)
            tail_start += len(table.tail["slots"])
            joint_start += count_rows(table.joint) if table.joint else 0
        return Table(
            join_columns(rows),
            join_columns(tails),
            np.concatenate(successors),
            min(table.weights_version for table in tables),
            concatenate([table.joint for table in tables]),
        )

    def get_state(self) -> State:
        """The table as JSON values and arrays."""
        arrays = tree_to_state((self.columns, self.tail, self.next, self.joint))
        return {"arrays": arrays, "weights_version": self.weights_version}

    @staticmethod
    def from_state(state: State) -> "Table":
        """The table that `get_state` described."""
        columns, tail, successors, joint = tree_from_state(state["arrays"])
        return Table(columns, tail, successors, state["weights_version"], joint)


def join_columns(parts: list[Columns]) -> Columns:
    """The rows of all `parts`, end to end."""
    names = Columns()
    for part in parts:
        names |= part
    if "is_imposed" in names:
        parts = [{"is_imposed": np.zeros(len(p["actions"]), bool), **p} for p in parts]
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
