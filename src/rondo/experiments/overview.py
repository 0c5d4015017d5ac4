"""The progress of an experiment: a live table on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rondo.errors import printable
from rondo.experiments.worker import Report
from rondo.reporting.report.ranking import figure

_SECONDS_BETWEEN_LINES = 10.0
_BAR_WIDTH = 20


class Overview:
    """A row for each run in progress, and a line that stays for each that has ended."""

    def __init__(self, total: int, finished: int) -> None:
        self._total, self._finished, self._failed = total, finished, 0
        self._lines_at = time.monotonic() + _SECONDS_BETWEEN_LINES
        self._live: Live | None = None
        if sys.stdout.isatty() and not (console := Console()).is_dumb_terminal:
            relays = sys.stderr.isatty()  # Then the runs' output appears above the table.
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stderr=relays
            )
            self._live.start()

    def show(self, running: Mapping[str, Report]) -> None:
        """Show the runs in progress, by name."""
        if self._live is not None:
            grid = Table.grid(padding=(0, 2))
            for name, report in running.items():
                bar = ProgressBar(1, report.fraction or 0, _BAR_WIDTH)
                grid.add_row(Text(name), bar, Text(_figures(report)))
            counts = f"{self._finished:,} of {self._total:,} runs finished"
            counts += f", {self._failed:,} failed" if self._failed else ""
            self._live.update(Group(Text(counts, style="bold"), grid), refresh=True)
        elif time.monotonic() >= self._lines_at:
            self._lines_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            for name, report in running.items():
                print(f"Training {name}  {_figures(report)}", flush=True)

    def ended(self, name: str, report: Report) -> None:
        """Say that a run has finished or failed."""
        if report.stop_reason is None:
            self._failed += 1
            print(f"Failed   {name}  {printable(report.error or '')}", flush=True)
        else:
            self._finished += 1
            count = f"({self._finished:,} of {self._total:,})"
            print(f"Finished {name}  {_figures(report)}  {count}", flush=True)

    def close(self) -> None:
        """Take the table away."""
        if self._live is not None:
            self._live.stop()


def _figures(report: Report) -> str:
    if not report.env_steps:
        return "starting"
    score = "-" if report.episode_return is None else figure(report.episode_return)
    return f"steps {report.env_steps:,}  return {score}"
