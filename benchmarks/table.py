"""Turns measurements into medians, ratios and a Markdown table."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.contenders import CONTENDERS
from benchmarks.stopwatch import Measurement
from benchmarks.workloads import WORKLOADS, Workload

Row = Mapping[str, Sequence[Measurement]]  # by library; no measurements means that it failed


@dataclass(frozen=True)
class Comparison:
    """Rondo against the fastest peer that was measured."""

    peer: str
    ratio: float
    target: float
    met: bool | None  # None when a peer is missing, since that one might have been the fastest


def median_rate(measurements: Sequence[Measurement]) -> float:
    return statistics.median(measurement.rate for measurement in measurements)


def compare(workload: Workload, row: Row) -> Comparison | None:
    rates = {peer: median_rate(row[peer]) for peer in workload.peers if row.get(peer)}
    if not rates or not row.get("rondo"):
        return None
    fastest = max(rates, key=rates.__getitem__)
    ratio = median_rate(row["rondo"]) / rates[fastest]
    met = ratio >= workload.target if len(rates) == len(workload.peers) else None
    return Comparison(fastest, ratio, workload.target, met)


def markdown(rows: Mapping[str, Row], machine: str) -> str:
    """Return the table of the given workloads, with what it takes to repeat it below."""
    libraries = [name for name in CONTENDERS if any(name in row for row in rows.values())]
    header = ["Workload", *(CONTENDERS[name].title for name in libraries), "Ratio", "Target"]
    cells = [header, ["---"] * len(header)]
    for name, row in rows.items():
        rates = [_rate_cell(row[library]) if library in row else "" for library in libraries]
        cells.append([name, *rates, *_verdict_cells(WORKLOADS[name], row)])
    lines = ["Env steps a second: median (min to max).", ""]
    lines += [f"| {' | '.join(line)} |" for line in cells]
    lines += ["", f"- Machine: {machine}", *filter(None, (_note(name, rows) for name in libraries))]
    return "\n".join(lines)


def _rate_cell(measurements: Sequence[Measurement]) -> str:
    if not measurements:
        return "failed"
    rates = [measurement.rate for measurement in measurements]
    median, low, high = map(_three_digits, (median_rate(measurements), min(rates), max(rates)))
    return f"{median} ({low} to {high})" if len(rates) > 1 else median


def _three_digits(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


def _verdict_cells(workload: Workload, row: Row) -> list[str]:
    target = f"{workload.target:g}x"
    comparison = compare(workload, row)
    if comparison is None:
        return ["", target]
    verdict = {True: "met", False: "missed", None: "not all peers ran"}[comparison.met]
    return [f"{comparison.ratio:.2f}x {CONTENDERS[comparison.peer].title}", f"{target}: {verdict}"]


def _note(library: str, rows: Mapping[str, Row]) -> str | None:
    firsts = {name: row[library][0] for name, row in rows.items() if row.get(library)}
    if not firsts:
        return None
    contender, versions = CONTENDERS[library], next(iter(firsts.values())).versions
    note = f"- {contender.title}: {', '.join(map(' '.join, versions.items()))}"
    if len(contender.torch_threads) > 1:
        chosen = (f"{first.torch_threads} on {name}" for name, first in firsts.items())
        note += f"; torch threads: {', '.join(chosen)}"
    return note
