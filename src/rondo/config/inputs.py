"""The settings that name logged experience, and what its columns are."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from rondo.config.fields import as_list
from rondo.errors import suggest

DELIMITED, PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
JSON_LINES = ".jsonl", ".ndjson", ".json"
_SPREADSHEETS = ".xlsx", ".xls", ".ods", ".gz", ".zip"  # Known, so as to be refused as tables.
TABLE_SUFFIXES = {*DELIMITED, *PARQUET, *JSON_LINES, *_SPREADSHEETS} - {".txt", ".json"}
LOST_FRAME = "a DataFrame, which checkpoints do not hold"
# What a table's columns can hold, under RLlib's names.
ROLES = (
    "obs", "actions", "rewards", "eps_id", "t", "action_prob", "action_logp", "terminateds",
    "truncateds", "new_obs", "action_mask", "categories",
)  # fmt: skip
_MULTI_COLUMN_ROLES = "obs", "actions", "new_obs", "action_mask", "categories"


class Frame:
    """A DataFrame as a setting's value, which equals only itself."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and other.frame is self.frame

    def __hash__(self) -> int:
        return id(self.frame)

    def __repr__(self) -> str:
        return "a DataFrame"


def suffix_of(path: str) -> str:
    return PurePath(path).suffix.lower()


def is_table(source: Any) -> bool:
    """Whether a value of `input_` stands for a table, and not for a Minari dataset."""
    if not isinstance(source, str):
        return True
    has_suffix = suffix_of(source) in (*TABLE_SUFFIXES, ".txt", ".json")
    return not os.path.isdir(source) and (has_suffix or "*" in source or os.path.isfile(source))


def data_source(value: Any) -> Any:
    """Read `input_`. Paths become absolute, so that a checkpoint finds them from anywhere."""
    if isinstance(value, Frame):
        return value
    if hasattr(value, "columns") and not isinstance(value, type):
        return Frame(value)
    if isinstance(value, str | os.PathLike):
        path = os.path.expanduser(os.fspath(value))
        is_local = os.path.isdir(path) or (is_table(path) and "://" not in path)
        return os.path.abspath(path) if is_local else os.fspath(value)
    if isinstance(value, list | tuple) and value:
        paths = [data_source(path) for path in value if isinstance(path, str | os.PathLike)]
        if len(paths) == len(value):
            return paths
    raise ValueError("it must be a file, a glob, a list of those, a DataFrame or a Minari dataset")


def column_roles(value: Any) -> dict[str, Any]:
    """Read `columns`: a name for each role, a list for some, or None for no such column."""
    if not isinstance(value, Mapping):
        raise ValueError(
            "it must be a dict, such as {'obs': ['stock', 'price'], 'actions': 'offer'}"
        )
    roles: dict[str, Any] = {}
    for role, given in value.items():
        if role not in ROLES:
            raise ValueError(
                f"its keys are Rondo's names and its values your columns', and {role!r} is none of "
                f"the former. {suggest(role, ROLES)}".rstrip(". ")
            )
        if given is None or isinstance(given, str | int):
            roles[role] = None if given is None else str(given)
        elif role in _MULTI_COLUMN_ROLES and (names := as_list(given)):
            roles[role] = list(map(str, names))
        else:
            raise ValueError(f"{role!r} takes the name of one column")
    return roles
