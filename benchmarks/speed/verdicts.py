"""Judges a workload's measurements against its targets."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.speed.stopwatch import Measurement
from benchmarks.speed.workloads import Workload

Row = Mapping[str, Sequence[Measurement]]  # by library; no measurements means that it failed


@dataclass(frozen=True)
class Comparison:
    """Rondo against the fastest peer that was measured."""

    peer: str
    ratio: float
    target: float
    met: bool | None  # None when a peer is missing, since that one might have been the fastest


@dataclass(frozen=True)
class Further:
    """A target on the ratio of some figure between two contenders."""

    figure: str
    library: str
    other: str
    ratio: float
    target: float
    at_least: bool
    met: bool


def median_rate(measurements: Sequence[Measurement]) -> float:
    return statistics.median(measurement.rate for measurement in measurements)


def figures(row: Row, library: str, figure: str) -> list[float]:
    """One attribute of each of a library's measurements that has it."""
    values = (getattr(measurement, figure) for measurement in row.get(library, ()))
    return [value for value in values if value is not None]


def compare(workload: Workload, row: Row) -> Comparison | None:
    rates = {peer: median_rate(row[peer]) for peer in workload.peers if row.get(peer)}
    if not rates or not row.get("rondo"):
        return None
    fastest = max(rates, key=rates.__getitem__)
    ratio = median_rate(row["rondo"]) / rates[fastest]
    met = ratio >= workload.target if len(rates) == len(workload.peers) else None
    return Comparison(fastest, ratio, workload.target, met)


def further(workload: Workload, row: Row) -> list[Further]:
    """The workload's other targets, where both sides were measured."""
    judged = []
    for figure, library, other, target, at_least in (
        ("rate", "rondo-runners", "rondo", workload.runners_target, True),
        ("startup_seconds", "rondo", "sb3", workload.startup_target, False),
        ("memory_mib", "rondo", "sb3", workload.memory_target, False),
    ):
        own, theirs = figures(row, library, figure), figures(row, other, figure)
        if target and own and theirs:
            ratio = statistics.median(own) / statistics.median(theirs)
            met = ratio >= target if at_least else ratio <= target
            judged.append(Further(figure, library, other, ratio, target, at_least, met))
    return judged
