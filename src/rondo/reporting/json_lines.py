"""Files beside a run's log that gain a line for each result of a later command."""

import json
import os
from collections.abc import Iterable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from rondo.checkpoint.paths import Location, Url

Row = TypeVar("Row", bound=BaseModel)


def append_rows(path: Location, rows: Iterable[BaseModel]) -> None:
    """Add a line for each row."""
    text = "".join(json.dumps(row.model_dump()) + "\n" for row in rows)
    if isinstance(path, Url):  # Object stores cannot append.
        path.write_bytes((path.read_bytes() if path.exists() else b"") + text.encode())
        return
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # A kill may have cut a line short.
                text = "\n" + text
        file.write(text.encode())


def read_rows(path: Location, model: type[Row]) -> tuple[list[Row], int]:
    """The rows, oldest first, and how many lines could not be read."""
    if not path.exists():
        return [], 0
    rows, unreadable = [], 0
    for line in path.read_bytes().splitlines():
        try:
            rows.append(model.model_validate_json(line))
        except ValidationError:
            unreadable += 1
    return rows, unreadable
