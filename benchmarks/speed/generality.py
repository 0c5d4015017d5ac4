"""Measure variants of the ppo workload: Rondo as it comes, its torch path, and the envs alone.

It shows whether the speed holds away from the workloads. Run it on a quiet machine.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from benchmarks import output
from benchmarks.speed.contenders import envs, rondo
from benchmarks.speed.stopwatch import Measurement, time_runs
from benchmarks.speed.verdicts import Row, figures, median_rate
from benchmarks.speed.workloads import WORKLOADS, Workload
from rondo.connectors import FrameStacking, MeanStdFilter

_PPO = WORKLOADS["ppo"]
_TIMED_ITERATIONS, _MIN_SECONDS = 4, 0.5


def _network(**changes: Any) -> dict[str, Any]:
    return {"model_config": _PPO.settings["model_config"] | changes}


def _vector(members: int) -> dict[str, Any]:
    env = {"env": WORKLOADS["wide"].settings["env"], "env_config": {"num_envs": members}}
    return env | {"num_envs_per_env_runner": members}


_COMPILED = {"env": WORKLOADS["compiled"].settings["env"]}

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
    "minibatch-4096": {"train_batch_size": 8192, "minibatch_size": 4096},
    "encoder": WORKLOADS["custom"].settings,
    "residual-module": {
        "module": "benchmarks.speed.user_networks:ResidualModule",
        "model_config": {},
    },
    "lstm": _network(use_lstm=True, lstm_cell_size=32, max_seq_len=16),
    "gru": _network(use_gru=True, lstm_cell_size=32, max_seq_len=16),
    "vector-256": _vector(256),
    "compiled": _COMPILED,
    "compiled-pendulum": {"env": "examples.envs.compiled_envs:Pendulum"},
    "compiled-100-50-25": _COMPILED | _network(fcnet_hiddens=[100, 50, 25]),
    "compiled-256-256": _COMPILED | _network(fcnet_hiddens=[256, 256]),
    "compiled-4-envs": _COMPILED | {"num_envs_per_env_runner": 4},
    "compiled-minibatch-4096": _COMPILED | {"train_batch_size": 8192, "minibatch_size": 4096},
    "compiled-encoder": WORKLOADS["custom"].settings | _COMPILED,
}

_STARTS = {"auto": rondo.start, "torch": partial(rondo.start, compute="torch"), "envs": envs.start}


def workload_of(variant: str) -> Workload:
    workload = replace(_PPO, settings=_PPO.settings | VARIANTS[variant])
    return replace(workload, timed_steps=_TIMED_ITERATIONS * workload.steps_per_iteration)


def race(variant: str, rounds: int) -> Row:
    """All in this process: the three share their libraries, and a start outlasts a run."""
    workload = workload_of(variant)
    # Only Gymnasium's plain envs can be recorded call by call, and played again alone.
    names = [name for name in _STARTS if name != "envs" or ":" not in workload.settings["env"]]
    row: dict[str, list[Measurement]] = {name: [] for name in names}
    for seed in range(rounds):
        for name in names:
            run = partial(_STARTS[name], workload, seed)
            measured = time_runs(run, workload.timed_steps, min_seconds=_MIN_SECONDS)
            row[name].append(Measurement(measured.steps, measured.seconds))
    return row


def cells(row: Row) -> list[str]:
    rate = median_rate(row["auto"])
    return [
        *(output.with_range(figures(row, name, "rate")) if name in row else "" for name in _STARTS),
        f"{rate / median_rate(row['torch']):.2f}x",
        f"{rate / median_rate(row['envs']):.0%}" if "envs" in row else "",
    ]


def markdown(rows: Mapping[str, Row], machine: str) -> str:
    header = "Variant", "Rondo", "Torch", "Envs alone", "Rondo over torch", "Of the envs alone"
    grid = output.grid(header, [[name, *cells(row)] for name, row in rows.items()])
    return f"Env steps a second: median (min to max).\n\n{grid}\n\n- Machine: {machine}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.generality", description=__doc__
    )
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
