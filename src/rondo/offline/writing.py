"""Writing decisions as a table that `read_table` takes as it is."""

import glob
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rondo.config.inputs import JSON_LINES, PARQUET, suffix_of
from rondo.maths.trees import leaves
from rondo.offline.files import database


def as_cell(value: Any) -> Any:
    """An observation or an action as one number, or as the list of its leaves' numbers."""
    parts = leaves(value)
    if len(parts) == 1 and np.ndim(parts[0]) == 0:
        return np.asarray(parts[0]).item()
    return [number for part in parts for number in (np.ravel(part) * 1).tolist()]


def write_table(rows: Iterable[Mapping[str, Any]], path: Path) -> int:
    """Write rows of JSON values in the format that the path's suffix names, and count them."""
    suffix, count = suffix_of(str(path)), 0
    lines = path if suffix in JSON_LINES else path.with_name(f"{path.name}.jsonl")
    with lines.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")
            count += 1
    if count and lines != path:
        with database(f"Cannot write {path.name}") as connection:
            table = connection.read_json(glob.escape(str(lines)), sample_size=-1)
            if suffix in PARQUET:
                table.write_parquet(str(path))
            else:
                table.write_csv(str(path), sep="\t" if suffix == ".tsv" else ",")
    return count
