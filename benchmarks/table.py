"""Lays out the speed measurements and their verdicts as Markdown tables."""

from collections.abc import Mapping

from benchmarks import verdicts
from benchmarks.contenders import CONTENDERS
from benchmarks.output import grid, three_digits, with_range
from benchmarks.verdicts import Row, figures, median_rate
from benchmarks.workloads import ENVS_ALONE, WORKLOADS, Workload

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
        _limits(rows),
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
    if comparison.share_of_limit is not None and comparison.ratio < workload.target:
        target += f" is past the limit, so {verdicts.SHARE_OF_LIMIT:.0%} of that"
        verdict += f" ({comparison.share_of_limit:.1%})"
    return [f"{comparison.ratio:.2f}x {CONTENDERS[comparison.peer].title}", f"{target}: {verdict}"]


def _limits(rows: Mapping[str, Row]) -> str:
    lines = []
    for name, row in rows.items():
        if not (row.get("rondo") and row.get(ENVS_ALONE)):
            continue
        workload, rondo = WORKLOADS[name], median_rate(row["rondo"])
        # Runners step their envs side by side.
        share = rondo / median_rate(row[ENVS_ALONE]) / max(1, workload.settings["num_env_runners"])
        cells = [""] * 5
        if limit := verdicts.limit(workload, row):
            cells = [
                *map(three_digits, (limit.flops_per_step, limit.gflops, limit.rate)),
                f"{rondo / limit.rate:.0%}",
                f"{three_digits(limit.nominal_rate)} ({rondo / limit.nominal_rate:.0%})",
            ]
        lines.append([name, f"{share:.0%}", *cells])
    header = [
        *("Workload", "Envs' share of Rondo's time", "FLOP a step", "GFLOP/s of a core"),
        *("One-core limit", "Rondo's share of it", f"At {verdicts.NOMINAL_GFLOPS} GFLOP/s"),
    ]
    return grid(header, lines) if lines else ""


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
    if len(contender.torch_threads) > 1:
        chosen = (f"{first.torch_threads} on {name}" for name, first in firsts.items())
        note += f"; torch threads: {', '.join(chosen)}"
    return note
