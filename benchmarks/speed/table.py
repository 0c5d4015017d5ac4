"""Lays out the speed measurements and their verdicts as Markdown tables."""

from collections.abc import Mapping

from benchmarks.output import grid, with_range
from benchmarks.speed import verdicts
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.verdicts import Row, figures
from benchmarks.speed.workloads import WORKLOADS, Workload

_VERDICTS = {True: "met", False: "missed", None: "not all peers ran"}
_FIGURES = {
    "rate": "steps a second",
    "startup_seconds": "seconds to the end of the first iteration",
    "memory_mib": "MiB of PSS",
}


def markdown(rows: Mapping[str, Row], machine: str) -> str:
    """Return the tables of the given workloads, with what it takes to repeat them below."""
    notes = filter(None, (_note(library, rows) for library in CONTENDERS))
    parts = [
        "Env steps a second: median (min to max).",
        _rates(rows),
        _further(rows),
        "\n".join([f"- Machine: {machine}", *notes]),
    ]
    return "\n\n".join(filter(None, parts))


def _rates(rows: Mapping[str, Row]) -> str:
    measured = {library for row in rows.values() for library in row} - {"rondo-runners"}
    libraries = [name for name in CONTENDERS if name in measured]
    lines = []
    for name, row in rows.items():
        rates = [_cell(row, library, "rate") if library in row else "" for library in libraries]
        lines.append([name, *rates, *verdict_cells(WORKLOADS[name], row)])
    titles = (CONTENDERS[name].title for name in libraries)
    return grid(["Workload", *titles, "Ratio", "Target"], lines)


def _cell(row: Row, library: str, figure: str) -> str:
    values = figures(row, library, figure)
    return with_range(values) if values else "failed"


def verdict_cells(workload: Workload, row: Row) -> list[str]:
    target = f"{workload.target:g}x"
    comparison = verdicts.compare(workload, row)
    if comparison is None:
        return ["", target]
    verdict = _VERDICTS[comparison.met]
    return [f"{comparison.ratio:.2f}x {CONTENDERS[comparison.peer].title}", f"{target}: {verdict}"]


def _further(rows: Mapping[str, Row]) -> str:
    lines = []
    for name, row in rows.items():
        for each in verdicts.further(WORKLOADS[name], row):
            sides = (
                f"{CONTENDERS[library].title}: {_cell(row, library, each.figure)}"
                for library in (each.library, each.other)
            )
            bound = "at least" if each.at_least else "at most"
            verdict = f"{bound} {each.target:g}x: {_VERDICTS[each.met]}"
            label = f"{name}, {_FIGURES[each.figure]}"
            lines.append([label, *sides, f"{each.ratio:.2f}x", verdict])
    return grid(["Figure", "Measured", "Against", "Ratio", "Target"], lines) if lines else ""


def _note(library: str, rows: Mapping[str, Row]) -> str | None:
    firsts = {name: row[library][0] for name, row in rows.items() if row.get(library)}
    contender = CONTENDERS[library]
    if not firsts or not contender.packages:
        return None
    versions = next(iter(firsts.values())).versions
    note = f"- {contender.title}: {', '.join(map(' '.join, versions.items()))}"
    if len(contender.threads) > 1:
        chosen = (f"{first.threads} on {name}" for name, first in firsts.items())
        note += f"; {contender.pool} threads: {', '.join(chosen)}"
    return note
