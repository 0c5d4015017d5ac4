"""`rondo report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs, or folders or URLs that hold some.")
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="A folder for the page and the PNGs, or a .html file."),
    ] = Path("report"),
) -> None:
    """Chart one run or compare several, as an HTML page and PNGs."""
    from rondo.reporting.report.writing import write_report

    page, figures = write_report(runs, out)
    print(f"Wrote {page}, and {len(figures)} PNGs in {figures[0].parent}")
