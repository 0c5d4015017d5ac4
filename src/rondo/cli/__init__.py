"""The `rondo` command. Commands import what they need when they run, so that help is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

import rondo
from rondo.cli.evaluate import evaluate
from rondo.cli.importing import import_checkpoint
from rondo.cli.report import report
from rondo.cli.saved import export, inspect, record
from rondo.cli.train import resume, train
from rondo.errors import RondoError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in train, resume, evaluate, inspect, export, record, report:
    app.command()(command)
app.command("import")(import_checkpoint)


def _show_version(asked: bool) -> None:
    if asked:
        print(rondo.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train reinforcement-learning policies, for one agent or many."""


def main() -> None:
    atexit.register(gc.freeze)  # Or the exit spends most of a second collecting torch.
    sys.path.append(os.getcwd())  # So that "my_module:MyEnv" finds a file in this folder.
    try:
        app(prog_name="rondo")
    except RondoError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
