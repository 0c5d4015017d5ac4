"""The files and frames of a table, as DuckDB reads them.

No name or value of a user's becomes part of a query: columns go by position, and the rest is bound.
"""

import csv
import glob
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from rondo.config.inputs import DELIMITED, JSON_LINES, PARQUET, Frame, suffix_of
from rondo.errors import ConfigError

UNTYPED = "UNTYPED"  # The type of a column of a CSV file.
_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE = 50


class MissingData(ConfigError):
    """The files that `input_` names are not there."""


def require_duckdb() -> None:
    """Raise a `ConfigError` unless the package that reads and writes tables is installed."""
    if not importlib.util.find_spec("duckdb"):
        raise ConfigError("Tables need duckdb: pip install '.[offline]' in a clone of Rondo")


@contextmanager
def database(subject: str) -> Iterator[Any]:
    """A DuckDB in memory that downloads nothing. Its errors become ones that name `subject`."""
    require_duckdb()
    import duckdb

    with tempfile.TemporaryDirectory(prefix="rondo-") as spill:
        options: dict[str, Any] = {"memory_limit": "1GB", "temp_directory": spill}
        options |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with closing(duckdb.connect(config=options)) as connection:
            try:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield connection
            except duckdb.Error as error:
                cause = " ".join(re.split(r"\n\n|\nPossible|\nLINE", str(error))[0].split())[:300]
                raise ConfigError(f"{subject}: {cause}") from error


def plain_name(name: object) -> str:
    """A column's name, less the letter case and the spaces that people vary."""
    return re.sub(r"[\s_]+", "_", str(name).strip()).casefold()


@dataclass(frozen=True)
class Part:
    """One file or frame. `query` gives its rows, with the columns c0, c1, and so on."""

    name: str
    query: str
    parameters: list[Any]
    names: list[str]
    types: list[str]
    delimiter: str | None = None
    lines_above: int = 0  # Above the first record, including the header.

    def row_number(self, record: int) -> int:
        """What a spreadsheet or an editor calls the `record`th row of `query`, counted from 1."""
        if self.delimiter is None:
            return record
        with _text(self.name) as file:
            rows = enumerate(csv.reader(file, delimiter=self.delimiter), 1)
            records = (n for n, cells in islice(rows, self.lines_above, None) if cells)
            return next(islice(records, record - 1, None), record)


def parts_of(connection: Any, source: Any, wanted: Sequence[str]) -> list[Part]:
    """The parts of the setting `input_`. A header is the first line with a `wanted` name."""
    if isinstance(source, Frame):
        connection.execute(f"SET pandas_analyze_sample = {2**40}")  # Or later rows are rounded.
        connection.register("frame", _readable(source.frame, wanted))
        return [_typed(connection, "the DataFrame", "frame", [])]
    parts = []
    for path in _paths([source] if isinstance(source, str) else source):
        if (suffix := suffix_of(path)) in PARQUET:
            reader = "read_parquet(?, hive_partitioning = false)"
            parts.append(_typed(connection, path, reader, [glob.escape(path)]))
        elif suffix in JSON_LINES:
            parts.append(_json(connection, path))
        elif suffix in DELIMITED:
            parts.append(_delimited(path, wanted))
        else:
            raise ConfigError(f"{path} is no table that Rondo reads. Save it as CSV or Parquet.")
    return parts


def _readable(frame: Any, wanted: Sequence[str]) -> Any:
    """A pandas frame with its named indexes as columns. Other columns than the `wanted` may be of
    any type, so they keep only which cells are filled."""
    if not hasattr(frame, "reset_index"):
        return frame
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    names = set(map(plain_name, wanted))
    for place, name in enumerate(frame.columns):
        if plain_name(name) not in names:
            frame.isetitem(place, np.where(frame.iloc[:, place].notna(), 0, np.nan))
    return frame


def _by_number(path: str) -> list[str]:
    """A key under which day2 comes before day10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def _paths(patterns: Sequence[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        if "://" in pattern:
            raise ConfigError(f"Tables are read from this machine. Download {pattern} first.")
        paths = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
        if not paths:
            raise MissingData(f"There is no table {pattern}: no file has that name.")
        found += sorted(paths, key=_by_number)
    return list(dict.fromkeys(found))


def _by_position(reader: str, count: int) -> str:
    return f"SELECT * FROM {reader} AS t({', '.join(f'c{n}' for n in range(count))})"


def _typed(connection: Any, name: str, reader: str, parameters: list[Any]) -> Part:
    columns = connection.execute(f"DESCRIBE SELECT * FROM {reader}", parameters).fetchall()
    names, types = ([column[n] for column in columns] for n in (0, 1))
    return Part(name, _by_position(reader, len(names)), parameters, names, types)


def _json(connection: Any, path: str) -> Part:
    """Values are read as text, since a type that fits the first lines could round a later one."""
    options = "hive_partitioning = false, map_inference_threshold = -1"
    found = _typed(connection, path, f"read_json(?, {options})", [glob.escape(path)])
    query = _by_position("read_json(?, hive_partitioning = false, columns = ?)", len(found.names))
    parameters = [glob.escape(path), dict.fromkeys(found.names, "VARCHAR")]
    types = [
        t if re.search(r"^(VARCHAR$|BOOLEAN$|STRUCT)|\]$", t) else UNTYPED for t in found.types
    ]
    return Part(path, query, parameters, found.names, types)


@contextmanager
def _text(path: str) -> Iterator[Any]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, csv.Error) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None


def _delimited(path: str, wanted: Sequence[str]) -> Part:
    """A CSV or TSV file, whose header and delimiter are found by the `wanted` column names.

    A sniffer that goes by the rows' shapes is misled by a title or by decimal commas, and then
    skips the rows that do not fit.
    """
    with _text(path) as file:
        lines = list(islice(file, _MOST_LINES_ABOVE + 1))
        rows = [
            (delimiter, number, cells)
            for delimiter in _DELIMITERS
            for number, cells in enumerate(csv.reader(lines, delimiter=delimiter), 1)
        ]
    if not any(line.strip() for line in lines):
        raise ConfigError(f"{path} is empty.")
    names = set(map(plain_name, wanted))
    delimiter, above, header = max(
        rows,
        key=lambda row: (len(names.intersection(map(plain_name, row[2]))), sum(map(bool, row[2]))),
    )
    # One column more, which is null unless a row has too many cells.
    columns = {f"c{n}": "VARCHAR" for n in range(len(header) + 1)}
    query = """SELECT * FROM read_csv(?, delim = ?, skip = ?, columns = ?, header = false,
        auto_detect = false, null_padding = true, strict_mode = false, parallel = false,
        quote = '"', escape = '"', nullstr = chr(1), hive_partitioning = false)"""
    parameters = [glob.escape(path), delimiter, above, columns]
    return Part(path, query, parameters, header, [UNTYPED] * len(header), delimiter, above)
