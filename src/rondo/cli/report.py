"""`rondo report`."""

from pathlib import Path
from typing import Annotated

import typer

from rondo.cli.options import AtSteps, Metric, Runs


def report(
    runs: Runs,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="A folder for the page and the PNGs, or a .html file."),
    ] = Path("report"),
    steps: AtSteps = None,
    metric: Metric = None,
) -> None:
    """Chart one run or compare several, as an HTML page and PNGs."""
    from rondo.reporting.report.writing import write_report

    page, figures = write_report(runs, out, steps, metric)
    print(f"Wrote {page}, and {len(figures)} PNGs in {figures[0].parent}")
