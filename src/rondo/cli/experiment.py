"""What `rondo train` and `rondo resume` do with an experiment of several runs."""

import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress

from rondo.checkpoint.paths import Location
from rondo.checkpoint.store import reading
from rondo.cli.compare import ranking_of, ranking_text
from rondo.config.builder import AlgorithmConfig
from rondo.errors import ConfigError, printable
from rondo.experiments.plan import Limits, Plan
from rondo.experiments.running import Experiment
from rondo.reporting.run_folder import PLAN_FILE


def plan_experiment(
    folder: Location, configs: Mapping[str, AlgorithmConfig], limits: Limits, jobs: int | None
) -> Experiment:
    """The experiment of these runs, some of which the folder may hold already."""
    plan = Plan.read(folder)
    plan.add(folder, configs, limits)
    return Experiment(folder, plan, configs, jobs)


def reopen_experiment(
    folder: Location, limits: Limits, jobs: int | None, trusted: bool
) -> Experiment:
    """The experiment in a folder, under new limits if there are any."""
    plan = Plan.read(folder)
    if limits:
        for run in plan.runs.values():
            run.limit(limits)
    with reading(folder / PLAN_FILE):
        configs = {name: run.config(trusted) for name, run in plan.runs.items()}
    return Experiment(folder, plan, configs, jobs, trusted)


def run_experiment(experiment: Experiment) -> None:
    """Train the runs, rank those that finished, and exit with the status 1 if any failed."""
    folder = shlex.quote(str(experiment.folder))
    again = f"the same command, or with: rondo resume {folder}"
    try:
        errors = experiment.run()
    except (KeyboardInterrupt, SystemExit) as stop:
        print(f"Interrupted. Go on with {again}", file=sys.stderr)
        raise SystemExit(130 if isinstance(stop, KeyboardInterrupt) else 143) from None
    if finished := [str(experiment.folder / n) for n in experiment.names if n not in errors]:
        with suppress(ConfigError):  # A limit of zero leaves no results.
            if (ranking := ranking_of(finished)).entries:
                print(f"\n{ranking_text(ranking)}\n")
        print(f"Chart the runs with: rondo report {folder}")
    if errors:
        lines = [f"  {name}: {printable(error)}" for name, error in errors.items()]
        header = f"{len(errors):,} of {len(experiment.names):,} runs failed:"
        print(header, *lines, f"Try them again with {again}", sep="\n", file=sys.stderr)
        raise SystemExit(1)
