"""Judges a workload's measurements against its targets."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.arithmetic import flops_per_step
from benchmarks.stopwatch import Measurement
from benchmarks.workloads import ENVS_ALONE, Workload

Row = Mapping[str, Sequence[Measurement]]  # by library; no measurements means that it failed

NOMINAL_GFLOPS = 80
SHARE_OF_LIMIT = 0.85


@dataclass(frozen=True)
class Limit:
    """Steps a second for one core that did nothing but step the envs and multiply matrices."""

    flops_per_step: float
    gflops: float
    rate: float
    nominal_rate: float  # at NOMINAL_GFLOPS


@dataclass(frozen=True)
class Comparison:
    """Rondo against the fastest peer that was measured."""

    peer: str
    ratio: float
    target: float
    met: bool | None  # None when a peer is missing, since that one might have been the fastest
    share_of_limit: float | None = None  # Rondo's, where the target lies past the limit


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


def limit(workload: Workload, row: Row) -> Limit | None:
    flops, speeds = flops_per_step(workload), figures(row, ENVS_ALONE, "gflops")
    if flops is None or not speeds:
        return None
    gflops, env_seconds = statistics.median(speeds), 1 / median_rate(row[ENVS_ALONE])
    rates = (1 / (env_seconds + flops / (speed * 1e9)) for speed in (gflops, NOMINAL_GFLOPS))
    return Limit(flops, gflops, *rates)


def compare(workload: Workload, row: Row) -> Comparison | None:
    rates = {peer: median_rate(row[peer]) for peer in workload.peers if row.get(peer)}
    if not rates or not row.get("rondo"):
        return None
    fastest, rondo = max(rates, key=rates.__getitem__), median_rate(row["rondo"])
    ratio, share = rondo / rates[fastest], None
    bound = limit(workload, row) if workload.limit_suffices else None
    if bound and workload.target * rates[fastest] > bound.rate:
        share = rondo / bound.rate
    met = ratio >= workload.target or (share is not None and share >= SHARE_OF_LIMIT)
    all_ran = len(rates) == len(workload.peers)
    return Comparison(fastest, ratio, workload.target, met if all_ran else None, share)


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
