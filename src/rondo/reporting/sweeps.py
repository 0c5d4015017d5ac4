"""A run folder's `sweeps.jsonl`: a line for each row that `rondo evaluate --sweep` has scored."""

import json
import os
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from rondo.checkpoint.paths import Location, Url

SWEEPS_FILE = "sweeps.jsonl"


class SweepRow(BaseModel):
    """The scores of one checkpoint at one point of a sweep."""

    checkpoint: str  # Its path within the run folder.
    training_iteration: int
    seed: int
    explore: bool
    overrides: dict[str, Any]
    env_config: dict[str, Any] = Field(min_length=1)  # Only the entries that were swept.
    episode_returns: list[float] = Field(min_length=1)
    episode_lengths: list[int]
    module_episode_returns: dict[str, list[float]]


def append_sweep(run: Location, rows: Iterable[SweepRow]) -> None:
    """Add rows to a run's stored sweeps."""
    text = "".join(json.dumps(row.model_dump()) + "\n" for row in rows)
    if isinstance(path := run / SWEEPS_FILE, Url):  # Object stores cannot append.
        path.write_bytes((path.read_bytes() if path.exists() else b"") + text.encode())
        return
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # A kill may have cut a line short.
                text = "\n" + text
        file.write(text.encode())


def read_sweeps(run: Location) -> tuple[list[SweepRow], int]:
    """The rows, oldest first, and how many lines could not be read."""
    path, rows, unreadable = run / SWEEPS_FILE, [], 0
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(SweepRow.model_validate_json(line))
        except ValidationError:
            unreadable += 1
    return rows, unreadable
