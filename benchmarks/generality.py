"""Measure variants of the ppo workload: Rondo's kernels, its torch path, and the envs alone.

It shows whether the speed holds away from the workloads. Run it on a quiet machine.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from benchmarks import output
from benchmarks.contenders import envs, rondo
from benchmarks.stopwatch import Measurement, time_runs
from benchmarks.verdicts import Row, figures, median_rate
from benchmarks.workloads import WORKLOADS, Workload
from rondo.connectors import FrameStacking, MeanStdFilter

_PPO = WORKLOADS["ppo"]
_TIMED_ITERATIONS = 4


def _network(**changes: Any) -> dict[str, Any]:
    return {"model_config": _PPO.settings["model_config"] | changes}


VARIANTS = {
    "ppo": {},
    "32": _network(fcnet_hiddens=[32]),
    "100-50-25": _network(fcnet_hiddens=[100, 50, 25]),
    "256-256": _network(fcnet_hiddens=[256, 256]),
    "relu": _network(fcnet_activation="relu"),
    "4-envs": {"num_envs_per_env_runner": 4},
    "128-envs": {"num_envs_per_env_runner": 128},
    "pendulum": {"env": "Pendulum-v1"},
    "mean-std-filter": {"env_to_module": [MeanStdFilter()]},
    "frame-stacking": {"env_to_module": [FrameStacking(4)]},
}

# "kernels" rather than "auto", so that a variant without them fails instead of passing for one.
_STARTS = {
    "kernels": partial(rondo.start, compute="kernels"),
    "torch": partial(rondo.start, compute="torch"),
    "envs": envs.start,
}


def workload_of(variant: str) -> Workload:
    timed_steps = _TIMED_ITERATIONS * _PPO.steps_per_iteration
    return replace(_PPO, settings=_PPO.settings | VARIANTS[variant], timed_steps=timed_steps)


def race(variant: str, rounds: int) -> Row:
    """All in this process: the three share their libraries, and a start outlasts a run."""
    workload = workload_of(variant)
    row: dict[str, list[Measurement]] = {name: [] for name in _STARTS}
    for seed in range(rounds):
        for name, start in _STARTS.items():
            run = partial(start, workload, seed)
            measured = time_runs(run, workload.timed_steps, min_seconds=0)
            row[name].append(Measurement(measured.steps, measured.seconds))
    return row


def cells(row: Row) -> list[str]:
    kernels = median_rate(row["kernels"])
    return [
        *(output.with_range(figures(row, name, "rate")) for name in _STARTS),
        f"{kernels / median_rate(row['torch']):.2f}x",
        f"{kernels / median_rate(row['envs']):.0%}",
    ]


def markdown(rows: Mapping[str, Row], machine: str) -> str:
    header = "Variant", "Kernels", "Torch", "Envs alone", "Kernels over torch", "Of the envs alone"
    grid = output.grid(header, [[name, *cells(row)] for name, row in rows.items()])
    return f"Env steps a second: median (min to max).\n\n{grid}\n\n- Machine: {machine}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generality", description=__doc__)
    parser.add_argument("--rounds", type=output.positive, default=3, help="default: 3")
    args = output.parse(parser, VARIANTS, argv)
    rows, saved, text = {}, {}, ""
    for name in args.names:
        rows[name] = row = race(name, args.rounds)
        output.say(f"{name}: {' | '.join(cells(row))}")
        saved[name] = {column: list(map(asdict, runs)) for column, runs in row.items()}
        text = markdown(rows, output.machine())
        output.save(args.json, {"variants": saved}, text)
    print(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
