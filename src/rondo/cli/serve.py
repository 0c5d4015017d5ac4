"""`rondo serve`."""

from contextlib import suppress
from typing import Annotated

import typer

from rondo.cli.options import Assignments, Saved, Trusted


def serve(
    saved: Saved,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 for any that is free.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but a loopback one needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(help="What callers must send; by default, $RONDO_TOKEN.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Swap in the run's newer checkpoints.")
    ] = False,
    log: Annotated[
        str | None, typer.Option(metavar="FILE.jsonl", help="Add each decision to this table.")
    ] = None,
    explore: Annotated[
        bool, typer.Option("--explore", help="Sample actions, unless a request says otherwise.")
    ] = False,
    assignments: Assignments = None,
    trusted: Trusted = False,
) -> None:
    """Answer requests for actions over HTTP, with every policy of a checkpoint."""
    from rondo.config.files import parse_assignments
    from rondo.serving.server import open_server
    from rondo.training.threads import one_thread

    server = open_server(
        saved,
        host=host,
        port=port,
        token=token,
        watch=watch,
        log=log,
        explore=explore,
        overrides=parse_assignments(assignments or []),
        trusted=trusted,
    )
    with one_thread(), server as listener, suppress(KeyboardInterrupt):
        print(f"Serving {saved} at {listener.url}, whose /docs lists the routes.", flush=True)
        listener.run()
