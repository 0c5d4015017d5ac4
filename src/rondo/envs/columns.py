"""The infos of vector envs, which stay in their columns until someone asks for a member's."""

from typing import Any

import numpy as np

from rondo.envs.goals import SUCCESS_KEYS, success_in
from rondo.maths.trees import Array


class ColumnInfos:
    """The latest info of each slot, as a list would give it. Each vector env has `width` slots."""

    def __init__(self, count: int, width: int) -> None:
        self._width = width
        self._columns: list[Any] = [{}]
        self._source = np.zeros(count, np.int64)  # By slot, its place in `_columns`.

    def clear(self) -> None:
        """Forget all columns. Every slot must be given new ones next."""
        del self._columns[1:]

    def assign(self, slots: Array | slice, columns: Any) -> None:
        """Have these slots of one vector env read from its `columns`."""
        self._source[slots] = len(self._columns)
        self._columns.append(columns)

    def successes(self, slots: Array) -> Array | None:
        """What `success_in` finds for each slot, or None if no info speaks of success."""
        if not any(
            key in columns
            for columns in self._columns
            if isinstance(columns, dict)
            for key in SUCCESS_KEYS
        ):
            return None
        return np.array([success_in([self[slot]]) for slot in slots.tolist()], object)

    def __getitem__(self, slot: int) -> Any:
        info = entry_of(self._columns[self._source[slot]], slot % self._width)
        return {} if info is None else info


def entry_of(column: Any, member: int) -> Any:
    """One member's part of a column, or of a dict of them in which `_key` says who has `key`."""
    if not isinstance(column, dict):
        return column[member] if np.ndim(column) else column
    return {
        key: entry_of(part, member)
        for key, part in column.items()
        if not (str(key).startswith("_") and key[1:] in column)
        and (f"_{key}" not in column or column[f"_{key}"][member])
    }


def copy_of(column: Any) -> Any:
    """A copy of a column, or of a dict of them. The entries themselves are shared."""
    if isinstance(column, dict):
        return {key: copy_of(part) for key, part in column.items()}
    return column.copy() if isinstance(column, np.ndarray | list) else column
