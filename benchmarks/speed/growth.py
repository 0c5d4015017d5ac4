"""Measure how Rondo's time and memory grow at ten times the usual size. It needs Linux.

Neither should grow faster than the work. Run it on a quiet machine.
"""

import argparse
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass

from benchmarks import output
from benchmarks.errors import BenchmarkError
from benchmarks.speed.launch import Launcher
from benchmarks.speed.sized_run import DIMENSIONS, SCALES, Dimension, Usage

TOLERANCE = 1.25  # Two runs of the same work can differ by this much.
SLACK_MIB = 4  # A small run's few MiB partly fit in space that the allocator already held.


@dataclass(frozen=True)
class Growth:
    small: Usage
    large: Usage
    work_ratio: float
    time_ratio: float
    time_ok: bool
    held_ratio: float  # of what the run has to keep in memory
    memory_ok: bool


def judge(dimension: Dimension, smalls: Sequence[Usage], larges: Sequence[Usage]) -> Growth:
    small, large = _median(smalls), _median(larges)
    size_ratio, time_ratio = large.size / small.size, large.seconds / small.seconds
    work = size_ratio if dimension.grows_time else 1
    held = size_ratio if dimension.grows_memory else 1
    memory_ok = large.added_mib <= held * (small.added_mib + SLACK_MIB)
    return Growth(small, large, work, time_ratio, time_ratio <= TOLERANCE * work, held, memory_ok)


def _median(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*map(astuple, usages), strict=True)))


def cells(growth: Growth) -> list[str]:
    small, large = growth.small, growth.large
    verdicts = {True: "in step", False: "too fast"}
    added = f", {large.added_mib / small.added_mib:.1f}x" if small.added_mib >= 1 else ""
    return [
        f"{small.size:,.0f} to {large.size:,.0f}",
        f"{small.seconds:.2f} to {large.seconds:.2f}",
        f"{growth.time_ratio:.2f}x for {growth.work_ratio:.3g}x: {verdicts[growth.time_ok]}",
        f"{small.peak_mib:.0f} to {large.peak_mib:.0f}, {large.peak_mib / small.peak_mib:.2f}x",
        f"{small.added_mib:.1f} to {large.added_mib:.1f}{added}",
        f"for {growth.held_ratio:.3g}x: {verdicts[growth.memory_ok]}",
    ]


def markdown(rows: Mapping[str, Growth], machine: str) -> str:
    header = "What grows", "Size", "Seconds", "Time", "Peak MiB", "The run's own MiB", "Memory"
    grid = output.grid(header, [[name, *cells(growth)] for name, growth in rows.items()])
    return (
        f"{grid}\n\n- Time is in step up to {TOLERANCE} times the growth of the work. Memory is "
        f"in step up to the growth of what is held, with {SLACK_MIB} MiB added to the small run's."
        f"\n- Machine: {machine}"
    )


def race(name: str, launcher: Launcher, rounds: int) -> list[list[Usage]]:
    usages: dict[int, list[Usage]] = {scale: [] for scale in SCALES}
    for seed in range(rounds):
        for scale in SCALES:
            usage = Usage(
                **launcher.run("benchmarks.speed.sized_run", name, str(scale), f"--seed={seed}")
            )
            output.say(f"{name} {usage.size:,}: {usage.seconds:.2f} s, {usage.peak_mib:.0f} MiB")
            usages[scale].append(usage)
    return list(usages.values())


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every run ended, however it grew."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.growth", description=__doc__)
    parser.add_argument("--rounds", type=output.positive, default=3, help="default: 3")
    args = output.parse(parser, DIMENSIONS, argv)
    launcher, rows, saved, text = Launcher("rondo"), {}, {}, ""
    for name in dict.fromkeys(args.names):
        try:
            usages = race(name, launcher, args.rounds)
        except BenchmarkError as error:
            output.say(str(error))
            continue
        rows[name] = judge(DIMENSIONS[name], *usages)
        saved[name] = asdict(rows[name]) | {"runs": [list(map(asdict, runs)) for runs in usages]}
        text = markdown(rows, output.machine())
        output.save(args.json, {"dimensions": saved}, text)
    print(text)
    return 0 if set(rows) == set(args.names) else 1


if __name__ == "__main__":
    sys.exit(main())
