"""`rondo train` and `rondo resume`."""

import os
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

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

_REASONS = {
    "episode_return": "Reached the return",
    "env_steps": "Reached the step limit",
    "iterations": "Reached the iteration limit",
    "seconds": "Reached the time limit",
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
        Path | None, typer.Option(metavar="DIR", help="The run folder; by default, one in runs/.")
    ] = None,
) -> None:
    """Train on an env until a limit is met, or until Ctrl-C."""
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.files import SettingsFile, parse_assignments
    from rondo.reporting.run_folder import fresh_run_path, require_no_run

    if out is not None:
        require_no_run(out)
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
            out or fresh_run_path(name),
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
        Path | None,
        typer.Option(
            metavar="DIR", help="A new run folder; by default the run goes on in its own."
        ),
    ] = None,
    trusted: Trusted = False,
) -> None:
    """Go on training from a checkpoint, with the same settings or changed ones."""
    from rondo.checkpoint.locating import open_checkpoint, run_of
    from rondo.config.files import parse_assignments
    from rondo.reporting.run_folder import fresh_run_path, require_no_run
    from rondo.training.algorithm import Algorithm

    changes, checkpoint = parse_assignments(assignments or []), open_checkpoint(saved)
    run = run_of(checkpoint)
    if out is not None and out.resolve() != run:
        require_no_run(out)
    # An older checkpoint, or one from no run, starts a branch in a folder of its own.
    is_latest = run is not None and (
        saved.resolve() != checkpoint.folder.resolve()
        or open_checkpoint(run).folder.resolve() == saved.resolve()
    )
    out = out or (
        run
        if is_latest and run
        else fresh_run_path(str(checkpoint.summary.get("env", "run"))[:100])
    )
    with Algorithm.from_checkpoint(checkpoint.folder, changes, trusted=trusted) as algo:
        print(f"Resuming from iteration {algo.iteration:,} of {checkpoint.folder}")
        _fit(algo, out, stop_return, stop_steps, stop_iterations, stop_seconds)


def _fit(algo: Any, out: Path, *limits: float | None) -> None:
    try:
        result = algo.fit(**dict(zip(_REASONS, limits, strict=True)), out=out)
    except (KeyboardInterrupt, SystemExit) as stop:
        print(f"Interrupted. Go on with: rondo resume {shlex.quote(str(out))}", file=sys.stderr)
        raise typer.Exit(130 if isinstance(stop, KeyboardInterrupt) else 143) from None
    steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
    print(f"{_REASONS[result['stop_reason']]} after {steps:,} steps and {seconds:.1f} seconds.")
    print(f"The run is in {out}")
