"""`rondo train` and `rondo resume`."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondo.cli.options import (
    Assignments,
    Columns,
    Jobs,
    StopIterations,
    StopReturn,
    StopSeconds,
    StopSteps,
    Trusted,
    parse_columns,
)
from rondo.errors import ConfigError
from rondo.registry import algorithm_config_class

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
        typer.Argument(
            help="An env id, package.module:name, a YAML or JSON file of settings, or a table."
        ),
    ],
    algorithm: Annotated[
        str | None,
        typer.Option(help="The algorithm; by default the file's, IQL for a table, or PPO."),
    ] = None,
    columns: Columns = None,
    assignments: Assignments = None,
    stop_return: StopReturn = None,
    stop_steps: StopSteps = None,
    stop_iterations: StopIterations = None,
    stop_seconds: StopSeconds = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run folder or URL; by default, one in runs/."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Train this many seeds side by side.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="Values of a setting; several make a grid."),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Train on an env or a table until a limit is met, or until Ctrl-C."""
    from rondo.checkpoint.locating import as_path
    from rondo.compat.rllib.experiments import ExperimentFile
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.files import parse_assignments, parse_sweeps
    from rondo.config.inputs import TABLE_SUFFIXES
    from rondo.reporting.run_folder import fresh_run_path

    source = Path(env_or_file)
    is_table = source.suffix.lower() in TABLE_SUFFIXES
    is_file = source.suffix.lower() in (".yaml", ".yml", ".json") or os.path.isfile(source)
    is_file &= not is_table
    file = ExperimentFile(source) if is_file else None
    env, name = (file.plain.get("env"), source.stem) if file else (env_or_file, env_or_file)
    if is_table:
        env, name = None, source.stem
    changes, sweeps = parse_assignments(assignments or [], env), parse_sweeps(sweep or [], env)
    if algorithm is not None:
        changes["algorithm"] = algorithm
    changes |= {f"columns.{role}": names for role, names in parse_columns(columns or []).items()}
    if both := changes.keys() & sweeps.keys():
        raise ConfigError(f"{next(iter(both))} is both set and swept. Leave one of them out.")
    limits = _limits(stop_return, stop_steps, stop_iterations, stop_seconds)
    if file:
        sweeps = {key: values for key, values in file.sweeps.items() if key not in changes} | sweeps
        limits = file.limits | limits
        seeds = seeds or file.seeds
        out = out or file.folder
    folder = None if out is None else as_path(out)
    is_experiment = bool(seeds or sweeps)
    if not is_experiment:
        _require_single_run(folder, jobs)

    def config_at(point: Mapping[str, Any]) -> AlgorithmConfig:
        if file:
            return file.config(AlgorithmConfig.from_dict, {**changes, **point})
        given = {"algorithm": "IQL", "input_": env_or_file} if is_table else {"env": env_or_file}
        given |= {**changes, **point}
        if is_table and not hasattr(algorithm_config_class(given["algorithm"])(), "input_"):
            raise ConfigError(
                f"{given['algorithm']} needs an env. From a table, train IQL, CQL, BC or MARWIL."
            )
        return AlgorithmConfig.from_dict(given)

    citing_lines = file.citing_lines(changes | sweeps) if file else nullcontext()
    if is_experiment:
        from rondo.cli.experiment import plan_experiment, run_experiment
        from rondo.experiments.variants import configs_of

        configs = configs_of(config_at, sweeps, seeds)
        with citing_lines:
            experiment = plan_experiment(folder or fresh_run_path(name), configs, limits, jobs)
        run_experiment(experiment)
        return
    config = config_at({})
    with citing_lines:
        algo = config.build()
    with algo:
        _fit(algo, folder or fresh_run_path(name), limits)


def _require_single_run(folder: "Location | None", jobs: int | None) -> None:
    from rondo.training.run_folder import Lineage, require_writable

    if jobs is not None:
        raise ConfigError("--jobs is for several runs. Leave it out, or use --seeds or --sweep.")
    if folder is not None:
        require_writable(folder, Lineage())


def _limits(*limits: float | None) -> Any:
    return {name: limit for name, limit in zip(_LIMITS, limits, strict=True) if limit is not None}


def resume(
    saved: Annotated[
        str, typer.Argument(metavar="PATH", help="A checkpoint, a run, or an experiment.")
    ],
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
    jobs: Jobs = None,
) -> None:
    """Go on with an experiment, or with a run under the same settings or changed ones."""
    from rondo.checkpoint.locating import as_path, open_checkpoint, run_of
    from rondo.checkpoint.store import MANIFEST, reading
    from rondo.config.files import parse_assignments
    from rondo.reporting.run_folder import BEST, fresh_run_path
    from rondo.training.algorithm import Algorithm
    from rondo.training.run_folder import Lineage, require_writable

    limits = _limits(stop_return, stop_steps, stop_iterations, stop_seconds)
    if _is_experiment(as_path(saved)):
        from rondo.cli.experiment import reopen_experiment, run_experiment

        if assignments or out:
            raise ConfigError(
                f"--set and --out are for one run, and {saved} is an experiment. Name one of the "
                "runs in it."
            )
        run_experiment(reopen_experiment(as_path(saved), limits, jobs, trusted))
        return
    changes, checkpoint = parse_assignments(assignments or []), open_checkpoint(saved)
    _require_single_run(None, jobs)
    run, source = run_of(checkpoint), checkpoint.folder.resolve()
    # An older checkpoint, or one from no run, starts a branch in a folder of its own.
    names_checkpoint = as_path(saved).resolve() in (source, source / MANIFEST)
    if run is not None and names_checkpoint:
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
        _fit(algo, folder, limits)


def _is_experiment(folder: "Location") -> bool:
    from rondo.reporting.run_folder import PLAN_FILE

    with suppress(OSError):  # Opening it as a run says why it cannot be read.
        return (folder / PLAN_FILE).is_file()
    return False


def _fit(algo: Any, out: "Location", limits: Mapping[str, float]) -> None:
    from rondo.checkpoint.run_record import read_record

    try:
        result = algo.fit(**limits, out=out)
    except (KeyboardInterrupt, SystemExit) as stop:
        if (record := read_record(out)) is not None and record.saved:
            print(f"Interrupted. Go on with: rondo resume {shlex.quote(str(out))}", file=sys.stderr)
        else:
            print(f"Interrupted before the first checkpoint. {out} can be reused.", file=sys.stderr)
        raise SystemExit(130 if isinstance(stop, KeyboardInterrupt) else 143) from None
    steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
    print(f"{_REASONS[result['stop_reason']]} after {steps:,} steps and {seconds:.1f} seconds.")
    print(f"The run is in {out}")
