"""A table's cells: their kinds, their order, and errors that say where a bad one is."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from rondo.errors import ConfigError, logger, suggest
from rondo.maths.trees import Array
from rondo.offline.files import UNTYPED, Part, plain_name
from rondo.offline.forms import FLAG_WORDS

_SAMPLE = 2000  # The rows that decide each column's kind. All are then held to it.
_MOST_LABELS = 1000
_WITH_COMMA = re.compile(r"[-+]?\d[\d. ]*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}([\s']\d{3})+(\.\d+)?")
_TEXT = "nullif(trim({0}::VARCHAR), '')"
_WORDS = " ".join(f"WHEN '{word}' THEN {value}" for word, value in FLAG_WORDS.items())
_AS_KIND = {
    "number": "try_cast({0} AS DOUBLE)",
    "single": "try_cast({0} AS FLOAT)",  # A number of an observation, which takes half the memory.
    "whole": "try_cast({0} AS BIGINT)",
    "flag": f"(CASE lower(trim({{0}}::VARCHAR)) {_WORDS} END)::FLOAT",
    "list": "try_cast({0} AS FLOAT[])",
    "flags": "try_cast({0} AS BOOLEAN[])::FLOAT[]",
    "category": _TEXT,
    "date": _TEXT,
}
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_SLASHED = r"regexp_replace({0}, '^(\d+)[./-](\d+)[./-]', '\1/\2/')"
_FORMATS = [
    [f"{day}/{year}{clock}" for year in ("%y", "%Y") for clock in _CLOCKS]
    for day in ("%d/%m", "%m/%d")
]
_DATES = [
    r"CASE WHEN regexp_matches({0}, '^\d{{4}}') THEN epoch_us(try_cast({0} AS TIMESTAMPTZ)) END",
    *(f"epoch_us(try_strptime({_SLASHED}, {formats}))" for formats in _FORMATS),
    f"epoch_us(try_strptime({{0}}, {[f'%y-%m-%d{clock}' for clock in _CLOCKS]}))",
    "epoch_us(try_strptime({0}, '%Y-%m'))",
    r"CASE WHEN regexp_matches({0}, '^\d+(:| day)') THEN epoch_us(try_cast({0} AS INTERVAL)) END",
]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def warn_of_lookalikes(table: str, column: str, pair: Sequence[str]) -> None:
    """Say that two values of a column count as different, though they may not be meant to."""
    logger.warning(
        "Column %r of %s has %a and %a, which count as different. If they mean the same, spell "
        "them alike.",
        column,
        table,
        *pair,
    )


class Cells:
    """The columns of a table that are in use. After `load` and `sort`, each is read in order."""

    def __init__(self, connection: Any, parts: Sequence[Part]) -> None:
        self._connection, self._parts = connection, parts
        self.name = parts[0].name + (f" and {len(parts) - 1} more" if len(parts) > 1 else "")
        self._columns: dict[tuple[str, str], str] = {}  # By name and kind, its name in `cells`.
        self._samples: list[Any] | None = None
        self._order: Array | slice = slice(None)
        self.count = 0

    def _run(self, query: str, parameters: Sequence[Any] = ()) -> Any:
        return self._connection.execute(query, list(parameters))

    def _fetch(self, expression: str) -> Array:
        (column,) = self._run(f"SELECT {expression} FROM cells").fetchnumpy().values()
        return np.asarray(np.ma.filled(column, np.nan if column.dtype.kind == "f" else -1))

    def find(self, name: str, part: Part | None = None) -> int | None:
        """The position of a column, whatever the letter case and spaces of its name."""
        part = part or self._parts[0]
        alike = [n for n, other in enumerate(part.names) if plain_name(other) == plain_name(name)]
        found = [n for n in alike if part.names[n] == name] or alike
        if len(found) > 1:
            raise ConfigError(f"{part.name} has {len(found)} columns called {name!r}. Rename one.")
        return found[0] if found else None

    def has(self, name: str) -> str | None:
        """How the first part that has such a column spells its name."""
        places = ((part, self.find(name, part)) for part in self._parts)
        return next((part.names[place] for part, place in places if place is not None), None)

    def require(self, name: str, role: str, part: Part | None = None) -> int:
        """`find`, for a column that must be there."""
        part = part or self._parts[0]
        if (position := self.find(name, part)) is None:
            names = [other for other in part.names if other]
            raise ConfigError(
                f"{part.name} has no column {name!r}. Its columns are {str(names)[:600]}. Say "
                f"which holds {role} with columns={{{role!r}: ...}} (--column {role}=...). "
                + (suggest(name, names) if name != role else "")
            )
        return position

    def type_of(self, name: str) -> str:
        """The type that the file gives a column, in DuckDB's words."""
        return self._parts[0].types[self.require(name, "it")]

    def kind_of(self, name: str) -> str:
        """A key of `_AS_KIND`, as the column's type and its first rows have it."""
        part, declared = self._parts[0], self.type_of(name)
        if declared.startswith(("STRUCT", "MAP")):
            raise ConfigError(
                f"Column {name!r} of {part.name} holds dicts. Give each key a column of its own."
            )
        if declared.endswith("]"):
            return "flags" if declared.startswith("BOOLEAN") else "list"
        if re.match(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?$|FLOAT|DOUBLE|DECIMAL", declared):
            return "number"
        if declared.startswith("ENUM"):
            return "category"
        if self._samples is None:
            query = f"SELECT COLUMNS(*)::VARCHAR FROM ({part.query}) LIMIT {_SAMPLE}"
            self._samples = self._run(query, part.parameters).fetchall()
        position = self.require(name, "it")
        cells = [text for row in self._samples if (text := (row[position] or "").strip().lower())]
        numbers = sum(map(_is_number, cells))
        if all(cell in FLAG_WORDS for cell in cells) and numbers < len(cells):
            return "flag"
        if 2 * sum(cell.startswith("[") for cell in cells) > len(cells):
            return "flags" if re.search("true|false", cells[0]) else "list"
        if declared != UNTYPED and numbers == len(cells):
            return "category"  # The file says that it is text.
        commas = sum(bool(_WITH_COMMA.fullmatch(c) or _GROUPED.fullmatch(c)) for c in cells)
        return "number" if 2 * (numbers + commas) >= len(cells) else "category"

    def load(self, wanted: Mapping[tuple[str, str], str]) -> None:
        """Read columns, given by name and kind with each one's role. Blank rows are left out."""
        self._columns = {key: f"x{n}" for n, key in enumerate(wanted)}
        for number, part in enumerate(self._parts):
            values = [
                f"{_AS_KIND[kind].format(f'c{self.require(name, role, part)}')} AS x{n}"
                for n, ((name, kind), role) in enumerate(wanted.items())
            ]
            width = len(part.names)
            spare, swallows = "NULL", "false"
            if part.delimiter:  # A quote that is never closed takes whole rows into its cell.
                spare, row = f"c{width}", rf"\n([^\n]*[{part.delimiter}]){{{min(width - 1, 50)}}}"
                swallows = " OR ".join(
                    f"(contains(c{n}, chr(10)) AND regexp_matches(c{n}, '{row}'))"
                    for n in range(width)
                )
            filled = ", ".join(_TEXT.format(f"c{n}") for n in range(width))
            self._run(
                f"""{"INSERT INTO cells" if number else "CREATE TABLE cells AS"}
                SELECT {number} AS part, record, {spare} IS NOT NULL AS is_long,
                    coalesce({swallows}, false) AS swallows, {", ".join(values)}
                FROM (SELECT row_number() OVER () AS record, * FROM ({part.query}))
                WHERE coalesce({filled}, {_TEXT.format(spare)}) IS NOT NULL""",
                part.parameters,
            )
        (self.count,) = self._run("SELECT count(*) FROM cells").fetchone()
        if not self.count:
            raise ConfigError(f"{self.name} has no rows.")
        if len(open_quotes := np.flatnonzero(self._fetch("swallows"))):
            raise ConfigError(
                f"{self._place(open_quotes[0])} has a cell that holds whole rows. Close its quote."
            )
        if len(long := np.flatnonzero(self._fetch("is_long"))):
            raise ConfigError(
                f"{self._place(long[0])} has more cells than the header. If its numbers have "
                "decimal commas, save the file with decimal points."
            )

    def _record(self, index: int) -> tuple[Part, int]:
        query = "SELECT part, record FROM cells WHERE rowid = ?"
        number, record = self._run(query, [int(index)]).fetchone()
        return self._parts[number], record

    def _place(self, index: int) -> str:
        part, record = self._record(index)
        return f"Row {part.row_number(record)} of {part.name}"

    def place(self, row: int) -> str:
        """Where a row of the sorted table is in its file, as the start of a sentence."""
        return self._place(np.arange(self.count)[self._order][row])

    def refuse(self, row: int, name: str, fault: str) -> NoReturn:
        """Raise the error for a cell of the sorted table. `fault` follows what it holds."""
        self._refuse(np.arange(self.count)[self._order][row], name, fault)

    def _refuse(self, index: int, name: str, fault: str) -> NoReturn:
        part, record = self._record(index)
        cell = _TEXT.format(f"c{self.require(name, 'it', part)}")
        query = f"SELECT {cell} FROM ({part.query}) LIMIT 1 OFFSET {record - 1}"
        (text,) = self._run(query, part.parameters).fetchone()
        place = f"{self._place(index)}, column {name!r},"
        if text is None:
            raise ConfigError(f"{place} is empty. Fill it in, or remove its row's whole episode.")
        if _WITH_COMMA.fullmatch(text) and "not a" in fault:
            fault = "with a decimal comma. Save the file with decimal points and no separators"
        raise ConfigError(f"{place} holds {text[:80]!r}, {fault}.")

    def _require_filled(self, name: str, expression: str, fault: str = "") -> None:
        (index,) = self._run(f"SELECT min(rowid) FROM cells WHERE {expression} IS NULL").fetchone()
        if index is not None:
            self._refuse(index, name, fault)

    def sort(self, episode: str, step: tuple[str, str] | None) -> Array:
        """Put the rows in order of episode, and then of step or else of the file. Returns the first
        row of each episode."""
        ids = self._columns[episode, "category"]
        self._require_filled(episode, ids)
        self._warn_of_lookalikes(episode, ids)
        orders = []
        for time in self._times(*step) if step else ["rowid"]:
            query = f"SELECT rowid, hash({ids}), {time} AS t FROM cells ORDER BY {ids}, t, rowid"
            orders.append(list(self._run(query).fetchnumpy().values()))
        self._order, hashes, times = map(np.asarray, orders[0])
        if step and not all(np.array_equal(self._order, other[0]) for other in orders):
            raise ConfigError(
                f"The dates in column {step[0]!r} of {self.name} could have the day, the month or "
                "the year first, and the rows' order depends on which. Write them as 2024-01-31."
            )
        goes_on = hashes[1:] == hashes[:-1]
        if step and len(repeats := np.flatnonzero(goes_on & (times[1:] == times[:-1]))):
            earlier = self.place(repeats[0]).removeprefix("Row")
            fault = f"a repeated step: row{earlier} has it too, and the same {episode!r}"
            self.refuse(repeats[0] + 1, step[0], fault)
        return np.flatnonzero(np.append(True, ~goes_on))

    def _warn_of_lookalikes(self, name: str, ids: str) -> None:
        query = rf"""SELECT min(id), max(id) FROM (SELECT DISTINCT {ids} AS id FROM cells)
            GROUP BY lower(regexp_replace(id, '^0+|\.0+$', '', 'g')) HAVING count(*) > 1 LIMIT 1"""
        if alike := self._run(query).fetchone():
            warn_of_lookalikes(self.name, name, alike)

    def _times(self, name: str, kind: str) -> list[str]:
        """The ways of reading a column of steps under which every cell has a value."""
        column = self._columns[name, kind]
        readings = [date.format(column) for date in _DATES] if kind == "date" else []
        readings = readings or [f"CASE WHEN isfinite({column}) THEN {column} END"]
        counts = [self._run(f"SELECT count({one}) FROM cells").fetchone()[0] for one in readings]
        fault = "which is not a number, nor a date in the others' form, such as 2024-01-31"
        self._require_filled(name, readings[int(np.argmax(counts))], fault)
        return [one for one, count in zip(readings, counts, strict=True) if count == self.count]

    def size(self, name: str, kind: str) -> int:
        """How many numbers each cell of a column holds."""
        if kind not in ("list", "flags"):
            return 1
        lengths = self._fetch(f"len({self._columns[name, kind]})")
        usual = int(np.bincount(lengths.clip(0))[1:].argmax() + 1) if lengths.max() > 0 else 1
        if len(odd := np.flatnonzero(lengths != usual)):
            self._refuse(odd[0], name, f"which is not a list of {usual} number(s), such as [1, 2]")
        return usual

    def numbers(self, name: str, kind: str) -> Array:
        """A column as a matrix of finite numbers."""
        column, size = self._columns[name, kind], 1
        if kind in ("list", "flags"):
            column, size = f"unnest({column})", self.size(name, kind)
        values = self._fetch(column).reshape(self.count, size)
        if not (is_sound := np.isfinite(values).all(1)).all():
            wanted = {"flag": "true or false", "list": "a list of finite numbers, such as [1, 2]"}
            fault = f"which is not {wanted.get(kind, 'a finite number')}"
            self._refuse(int(is_sound.argmin()), name, fault)
        return values[self._order]

    def labels(self, name: str) -> tuple[list[str], Array]:
        """A column's distinct texts, sorted, and each row's place among them."""
        column = self._columns[name, "category"]
        self._require_filled(name, column)
        distinct = f"SELECT DISTINCT {column} FROM cells"
        if len(self._run(f"{distinct} LIMIT {_MOST_LABELS + 1}").fetchall()) > _MOST_LABELS:
            raise ConfigError(
                f"Column {name!r} of {self.name} is text with over {_MOST_LABELS:,} values, too "
                "many for a category. Leave it out, or turn it into numbers."
            )
        self._run(f"CREATE TYPE IF NOT EXISTS of_{column} AS ENUM ({distinct} ORDER BY 1)")
        (labels,) = self._run(f"SELECT enum_range(NULL::of_{column})").fetchone()
        return labels, self._fetch(f"enum_code({column}::of_{column})::INTEGER")[self._order]
