"""The `rondo` command. Commands import what they need when they run, so that help is quick."""

import atexit
import gc
import os
import sys
import sysconfig
import traceback
from typing import Annotated

import typer

import rondo
from rondo.cli.compare import compare
from rondo.cli.estimate import estimate
from rondo.cli.evaluate import evaluate
from rondo.cli.importing import import_checkpoint
from rondo.cli.report import report
from rondo.cli.saved import export, inspect, record
from rondo.cli.serve import serve
from rondo.cli.tournament import tournament
from rondo.cli.train import resume, train
from rondo.errors import RondoError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train,
    resume,
    evaluate,
    estimate,
    tournament,
    inspect,
    export,
    serve,
    record,
    compare,
    report,
):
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
    """Run the command. A `RondoError` ends it with a message and the status 2."""
    atexit.register(gc.freeze)  # Or the exit spends most of a second collecting torch.
    sys.path.append(os.getcwd())  # So that "my_module:MyEnv" finds a file in this folder.
    try:
        app(prog_name="rondo")
    except RondoError as error:
        lines = [f"Error: {error}", *getattr(error, "__notes__", ())]
        if (place := _place_in_user_code(error)) and place not in lines[0]:
            lines.append(f"It was raised at {place}")
        print(*lines, sep="\n", file=sys.stderr)
        sys.exit(2)


def _place_in_user_code(error: BaseException | None) -> str | None:
    """The last line outside Rondo and installed packages that led to an error or to its causes."""
    paths = sysconfig.get_paths()
    libraries = (*(paths[key] for key in ("stdlib", "purelib", "platlib")), *rondo.__path__)
    prefixes = ("<", *(os.path.join(folder, "") for folder in libraries))
    place, seen = None, set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame in traceback.extract_tb(error.__traceback__):
            if not frame.filename.startswith(prefixes) and os.path.isfile(frame.filename):
                place = f"{frame.filename}:{frame.lineno}"
        error = error.__cause__ or error.__context__
    return place
