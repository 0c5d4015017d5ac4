"""`rondo train` and `rondo resume`."""

import os
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondo.cli.options import (
    Assignments,
    Saved,
    StopIterations,
    StopReturn,
    StopSeconds,
    StopSteps,
    Trusted,
)

if TYPE_CHECKING:
    from rondo.checkpoint.paths import Location

_LIMITS = "episode_return", "env_steps", "iterations", "seconds"
_REASONS = {
    "episode_return": "Reached the return",
    "env_steps": "Reached the step limit",
    "iterations": "Reached the iteration limit",
    "seconds": "Reached the time limit",
    "done": "A callback ended the run",
}


def train(
    env_or_file: Annotated[
        str,
        typer.Argument(help="An env id, package.module:name, or a YAML or JSON file of settings."),
    ],
    algorithm: Annotated[
        str | None, typer.Option(help="The algorithm; PPO unless the file names another.")
    ] = None,
    assignments: Assignments = None,
    stop_return: StopReturn = None,
    stop_steps: StopSteps = None,
    stop_iterations: StopIterations = None,
    stop_seconds: StopSeconds = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run folder or URL; by default, one in runs/."),
    ] = None,
) -> None:
    """Train on an env until a limit is met, or until Ctrl-C."""
    from rondo.checkpoint.locating import as_path
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.files import SettingsFile, parse_assignments
    from rondo.reporting.run_folder import fresh_run_path
    from rondo.training.run_folder import Lineage, require_writable

    folder = None if out is None else as_path(out)
    if folder is not None:
        require_writable(folder, Lineage())
    source = Path(env_or_file)
    is_file = source.suffix.lower() in (".yaml", ".yml", ".json") or os.path.isfile(source)
    file = SettingsFile(source) if is_file else None
    changes = parse_assignments(assignments or [], file.plain.get("env") if file else env_or_file)
    if algorithm is not None:
        changes["algorithm"] = algorithm
    if file:
        config, name = file.config(AlgorithmConfig.from_dict, changes), source.stem
    else:
        config, name = AlgorithmConfig.from_dict({"env": env_or_file, **changes}), env_or_file
    with file.citing_lines(changes) if file else nullcontext():
        algo = config.build()
    with algo:
        _fit(
            algo,
            folder or fresh_run_path(name),
            stop_return,
            stop_steps,
            stop_iterations,
            stop_seconds,
        )


def resume(
    saved: Saved,
    assignments: Assignments = None,
    stop_return: StopReturn = None,
    stop_steps: StopSteps = None,
    stop_iterations: StopIterations = None,
    stop_seconds: StopSeconds = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="A new run folder or URL; by default the run goes on in its own."
        ),
    ] = None,
    trusted: Trusted = False,
) -> None:
    """Go on training from a checkpoint, with the same settings or changed ones."""
    from rondo.checkpoint.locating import as_path, open_checkpoint, run_of
    from rondo.checkpoint.store import MANIFEST, reading
    from rondo.config.files import parse_assignments
    from rondo.reporting.run_folder import BEST, fresh_run_path
    from rondo.training.algorithm import Algorithm
    from rondo.training.run_folder import Lineage, require_writable

    changes, checkpoint = parse_assignments(assignments or []), open_checkpoint(saved)
    run, source = run_of(checkpoint), checkpoint.folder.resolve()
    # An older checkpoint, or one from no run, starts a branch in a folder of its own.
    is_named = as_path(saved).resolve() in (source, source / MANIFEST)
    if run is not None and is_named:
        is_latest = source.name != BEST and open_checkpoint(run).folder.resolve() == source
        run = run if is_latest else None
    name = str(checkpoint.summary.get("env", "run"))[:100]
    folder = as_path(out) if out is not None else run or fresh_run_path(name)
    with reading(checkpoint.path_of("config")):
        iteration = int(checkpoint.summary["training_iteration"])
    require_writable(folder, Lineage(iteration, source))
    with Algorithm.from_checkpoint(checkpoint, changes, trusted=trusted) as algo:
        print(f"Resuming from iteration {algo.iteration:,} of {checkpoint.folder}")
        del checkpoint  # It keeps its files open.
        _fit(algo, folder, stop_return, stop_steps, stop_iterations, stop_seconds)


def _fit(algo: Any, out: "Location", *limits: float | None) -> None:
    from rondo.checkpoint.run_record import read_record

    try:
        result = algo.fit(**dict(zip(_LIMITS, limits, strict=True)), out=out)
    except (KeyboardInterrupt, SystemExit) as stop:
        if (record := read_record(out)) is not None and record.saved:
            print(f"Interrupted. Go on with: rondo resume {shlex.quote(str(out))}", file=sys.stderr)
        else:
            print(f"Interrupted before the first checkpoint. {out} can be reused.", file=sys.stderr)
        raise SystemExit(130 if isinstance(stop, KeyboardInterrupt) else 143) from None
    steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
    print(f"{_REASONS[result['stop_reason']]} after {steps:,} steps and {seconds:.1f} seconds.")
    print(f"The run is in {out}")
