"""Arguments and options that several commands share."""

import csv
from typing import Annotated, Any

import typer

from rondo.errors import ConfigError

# A str, because Path would take a slash out of a URL.
Saved = Annotated[
    str, typer.Argument(metavar="RUN_OR_CHECKPOINT", help="A checkpoint, or a run for its latest.")
]
Runs = Annotated[
    list[str],
    typer.Argument(
        metavar="RUN...", help="Runs or Tune trials, or folders or URLs that hold some."
    ),
]
AtSteps = Annotated[
    float | None,
    typer.Option(metavar="N", help="Rank at this many env steps; by default, the shortest run's."),
]
Metric = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Rank by this key of the results, with / for nesting."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as env_config.g=9.8."),
]
Trusted = Annotated[
    bool, typer.Option("--trusted", help="Let the checkpoint import and run the code it names.")
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Runs at a time; by default, what the cores allow."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyId = Annotated[
    str | None, typer.Option("--policy", "--policy-id", help="Needed if there are several.")
]
FirstSeed = Annotated[int, typer.Option(min=0, help="Episode i is seeded with this plus i.")]
Explore = Annotated[bool, typer.Option("--explore", help="Sample actions.")]
StopReturn = Annotated[float | None, typer.Option(metavar="R", help="Stop at this training mean.")]
# Counts are floats here, so that 1e5 is accepted. `fit` refuses any that is not whole.
StopSteps = Annotated[
    float | None, typer.Option(metavar="N", help="Stop at this many env steps in all.")
]
StopIterations = Annotated[float | None, typer.Option(metavar="N", help="Stop at this iteration.")]
StopSeconds = Annotated[
    float | None, typer.Option(metavar="S", help="Stop at this training time in all.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME,...", help="A table's columns, as in obs=stock,price."
    ),
]


def parse_columns(assignments: list[str]) -> dict[str, Any]:
    """The setting `columns`, from each `--column`. Names are read as a line of CSV."""
    columns: dict[str, Any] = {}
    for assignment in assignments:
        role, has_names, line = assignment.partition("=")
        if not has_names:
            raise ConfigError(f"--column takes ROLE=NAME, as in actions=offer, not {assignment!r}.")
        names = [*columns.get(role, []), *next(csv.reader([line], skipinitialspace=True))]
        columns[role] = names
    return {role: names[0] if len(names) == 1 else names or None for role, names in columns.items()}
