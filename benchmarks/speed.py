"""Measure env steps a second over whole training iterations: Rondo beside its peers.

Missing peers are installed with pip under benchmarks/.peers. Run it on a quiet machine.
"""

import argparse
import json
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import table
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import BenchmarkError
from benchmarks.launch import Launcher
from benchmarks.stopwatch import Measurement
from benchmarks.workloads import WORKLOADS


def entrants(workload: str, libraries: Sequence[str]) -> list[str]:
    """Drop the peers that this workload does not name."""
    peers = WORKLOADS[workload].peers
    return [name for name in libraries if name in peers or not CONTENDERS[name].requirements]


def race(workload: str, launchers: Sequence[Launcher], rounds: int) -> table.Row:
    """Measure the libraries in turn, so that a slow spell of the machine falls on all of them."""
    row: dict[str, list[Measurement]] = {launcher.library: [] for launcher in launchers}
    running = list(launchers)
    for seed in range(rounds):
        for launcher in list(running):
            earlier = row[launcher.library]
            # The first round tries each thread count, and the later ones keep the fastest.
            counts = [earlier[0].torch_threads] if earlier else launcher.contender.torch_threads
            try:
                tries = [_measure(launcher, workload, seed, threads) for threads in counts]
            except BenchmarkError as error:
                _say(str(error))
                earlier.clear()
                running.remove(launcher)
            else:
                earlier.append(max(tries, key=lambda measurement: measurement.rate))
    return row


def _measure(launcher: Launcher, workload: str, seed: int, threads: int | None) -> Measurement:
    measurement = launcher.measure(workload, seed, threads)
    label = launcher.library + (f" (torch threads: {threads})" if threads else "")
    _say(f"{workload}, round {seed + 1}, {label}: {measurement.rate:,.0f} steps/s")
    return measurement


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)  # stdout holds the table alone


def _machine() -> str:
    processor, cores = platform.processor() or platform.machine(), os.cpu_count()
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                processor = line.partition(":")[2].strip()
                break
    return f"{processor}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def _as_json(rows: Mapping[str, table.Row], machine: str) -> dict[str, Any]:
    workloads = {}
    for name, row in rows.items():
        comparison = table.compare(WORKLOADS[name], row)
        workloads[name] = {
            "settings": WORKLOADS[name].settings,
            "steps_per_second": {
                library: table.median_rate(runs) if runs else None for library, runs in row.items()
            },
            "comparison": asdict(comparison) if comparison else None,
            "measurements": {library: list(map(asdict, runs)) for library, runs in row.items()},
        }
    return {"machine": machine, "workloads": workloads}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    known = ", ".join(WORKLOADS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{known} (default: all)")
    parser.add_argument("--libraries", nargs="+", choices=CONTENDERS, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every measurement")
    args = parser.parse_args(argv)
    # Not `choices`, which before Python 3.12 would refuse an empty list.
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r} (choose from {known})")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every library was measured, whether or not the targets were met."""
    args = _parse(argv)
    libraries = [name for name in CONTENDERS if name in (args.libraries or CONTENDERS)]
    plan = {workload: entrants(workload, libraries) for workload in args.workloads or WORKLOADS}

    launchers = {}
    for library in dict.fromkeys(name for names in plan.values() for name in names):
        try:
            launchers[library] = Launcher(library)
        except BenchmarkError as error:
            _say(f"Skipping {library}. {error}")

    rows = {}
    for workload, names in plan.items():
        row = race(workload, [launchers[name] for name in names if name in launchers], args.rounds)
        rows[workload] = {name: row.get(name, []) for name in names}

    machine = _machine()
    print(table.markdown(rows, machine))
    if args.json:
        args.json.write_text(json.dumps(_as_json(rows, machine), indent=2) + "\n")
    return 0 if all(runs for row in rows.values() for runs in row.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
