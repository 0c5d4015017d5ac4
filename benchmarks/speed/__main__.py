"""Measure env steps a second over whole training iterations: Rondo beside its peers.

Missing peers are installed with pip under benchmarks/.peers. Run it on a quiet machine.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from benchmarks import output
from benchmarks.errors import BenchmarkError
from benchmarks.speed import table, verdicts
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.launch import Launcher, available
from benchmarks.speed.stopwatch import Measurement
from benchmarks.speed.workloads import WORKLOADS, Workload

_ON_REQUEST = "rondo-torch"  # `benchmarks.speed.generality` compares it with the kernels.


def entrants(workload: str, libraries: Sequence[str]) -> list[str]:
    """Drop those that this workload sets no target against."""
    own = WORKLOADS[workload]
    wanted = {"rondo", _ON_REQUEST, *own.peers, *(["rondo-runners"] if own.runners_target else [])}
    return [name for name in libraries if name in wanted]


def outclassed(workload: Workload, row: verdicts.Row) -> set[str]:
    """The peers at under half the speed of the fastest peer, on which no target can depend."""
    rates = {peer: verdicts.median_rate(row[peer]) for peer in workload.peers if row.get(peer)}
    slow = {peer for peer, rate in rates.items() if rate < max(rates.values()) / 2}
    return slow - {"sb3"} if workload.startup_target or workload.memory_target else slow


def race(
    workload: str,
    launchers: Sequence[Launcher],
    rounds: int,
    fixed_threads: int | None = None,
    smoke: bool = False,
) -> verdicts.Row:
    """Measure the libraries in turn, so that a slow spell of the machine falls on all of them.

    A peer that is outclassed in the first round, where it has taken the longest, runs no more.
    """
    row: dict[str, list[Measurement]] = {launcher.library: [] for launcher in launchers}
    running = list(launchers)
    for seed in range(rounds):
        for launcher in list(running):
            earlier = row[launcher.library]
            # The first round tries each thread count, and the later ones keep the fastest.
            counts = [earlier[0].threads] if earlier else launcher.contender.threads
            if fixed_threads and len(counts) > 1:
                counts = [fixed_threads]
            try:
                tries = [_measure(launcher, workload, seed, threads, smoke) for threads in counts]
            except BenchmarkError as error:
                output.say(str(error))
                earlier.clear()
                running.remove(launcher)
            else:
                earlier.append(max(tries, key=lambda measurement: measurement.rate))
        if seed == 0:
            running = [
                each for each in running if each.library not in outclassed(WORKLOADS[workload], row)
            ]
    return row


def _measure(
    launcher: Launcher, workload: str, seed: int, threads: int | None, smoke: bool
) -> Measurement:
    measurement = launcher.measure(workload, seed, threads, smoke)
    label = launcher.library + (
        f" ({launcher.contender.pool} threads: {threads})" if threads else ""
    )
    output.say(f"{workload}, round {seed + 1}, {label}: {measurement.rate:,.0f} steps/s")
    return measurement


def as_json(rows: Mapping[str, verdicts.Row]) -> dict[str, Any]:
    workloads = {}
    for name, row in rows.items():
        workload = WORKLOADS[name]
        comparison = verdicts.compare(workload, row)
        workloads[name] = {
            "settings": workload.settings,
            "steps_per_second": {
                library: verdicts.median_rate(runs) if runs else None
                for library, runs in row.items()
            },
            "comparison": asdict(comparison) if comparison else None,
            "further_targets": list(map(asdict, verdicts.further(workload, row))),
            "measurements": {library: list(map(asdict, runs)) for library, runs in row.items()},
        }
    return {"workloads": workloads}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    usual = [name for name in CONTENDERS if name != _ON_REQUEST]
    add = parser.add_argument
    add("--libraries", nargs="+", choices=CONTENDERS, default=usual, help=f"default: {usual}")
    add("--rounds", type=output.positive, default=3, help="measurements of each (default: 3)")
    add("--threads", type=output.positive, help="for RLlib, SB3 and RLtools (default: the faster)")
    add("--smoke", action="store_true", help="one iteration each, only to see that all runs")
    return output.parse(parser, WORKLOADS, argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every library was measured, whether or not the targets were met."""
    args = _parse(argv)
    libraries = [name for name in CONTENDERS if name in args.libraries]
    plan = {workload: entrants(workload, libraries) for workload in args.names}
    launchers = available(name for names in plan.values() for name in names)

    rows, text = {}, ""
    for workload, names in plan.items():
        if WORKLOADS[workload].startup_target and "rondo" in launchers and not args.smoke:
            with suppress(BenchmarkError):  # The race meets the same failure, and reports it.
                launchers["rondo"].measure(workload, 0, None, smoke=True)  # caches the kernels
        field = [launchers[name] for name in names if name in launchers]
        row = race(workload, field, 1 if args.smoke else args.rounds, args.threads, args.smoke)
        rows[workload] = {name: row.get(name, []) for name in names}
        output.say(f"{workload}: {' | '.join(table.verdict_cells(WORKLOADS[workload], row))}")
        text = "A smoke run: these figures mean nothing.\n\n" if args.smoke else ""
        text += table.markdown(rows, output.machine())
        output.save(args.json, {"smoke": args.smoke, **as_json(rows)}, text)
    print(text)
    return 0 if all(runs for row in rows.values() for runs in row.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
