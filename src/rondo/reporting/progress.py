"""Progress while training: a live panel on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rondo.reporting.metrics import Result
from rondo.reporting.run_folder import writing_to

_BLOCKS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48
_SECONDS_BETWEEN_LINES = 1.0
_MOST_POLICIES = 8
_MOST_SECONDS = 10**12  # A timedelta holds no more than a billion days.


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _fields(result: Result, seconds_left: float | None) -> dict[str, str]:
    runners = result["env_runners"]
    speed = runners["num_env_steps_sampled"] / result["time_this_iter_s"]
    fields = {
        "iteration": f"{result['training_iteration']:,}",
        "steps": f"{result['num_env_steps_sampled_lifetime']:,}",
        "return": _figure(runners["episode_return_mean"]),
        "length": _figure(runners["episode_len_mean"]),
        "steps/s": f"{speed:,.0f}",
        "time": f"{result['time_total_s']:.1f}s",
    }
    held_out = [m["held_out_loss"] for m in result["learners"].values() if "held_out_loss" in m]
    if held_out:
        del fields["return"], fields["length"]  # An offline run plays no episodes.
        fields["held-out loss"] = _figure(held_out[0])
        if scores := result.get("evaluation"):
            name = "estimated return" if "estimates" in scores else "evaluated return"
            fields[name] = _figure(scores["env_runners"]["episode_return_mean"])
            if not scores.get("estimates", {}).get("trusted", True):
                fields[name] += " (not trusted)"
    if seconds_left:
        fields["left"] = str(timedelta(seconds=math.ceil(min(seconds_left, _MOST_SECONDS))))
    if len(by_policy := runners["module_episode_returns_mean"]) > 1:
        for policy_id in list(by_policy)[:_MOST_POLICIES]:
            fields[f"return of {policy_id}"] = _figure(by_policy[policy_id])
    if count := runners.get("num_episodes_running"):
        fields["running"] = (
            f"{count:,} episode{'s' * (count > 1)}, "
            f"so far with return {_figure(runners['running_episode_return_mean'])} "
            f"and length {_figure(runners['running_episode_len_mean'])}"
        )
        if runners["episode_return_mean"] is None:
            fields["running"] += "; none has ended yet"
    return fields


class PlainProgress:
    """Progress as plain lines: at most one a second, and always the last one."""

    def __init__(self, title: str) -> None:
        _print(title)
        self._next_line_at = 0.0
        self._unprinted: tuple[Result, float | None] | None = None

    def show(self, result: Result, fraction: float | None, seconds_left: float | None) -> None:
        """Report a result, how near the run is to its limit, and the time until then."""
        self._unprinted = result, seconds_left
        if time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.close()

    def close(self) -> None:
        """Leave the latest result on show."""
        if self._unprinted is not None:
            fields = _fields(*self._unprinted)
            self._unprinted = None
            _print("  ".join(f"{name} {value}" for name, value in fields.items()))


def _print(line: str) -> None:
    with writing_to("the standard output"):  # It may be a file on a full disk.
        print(line, flush=True)


class LiveProgress:
    """Progress as a panel on a terminal, with a curve of the return."""

    def __init__(self, title: str) -> None:
        self._title = Text(title, style="bold")
        self._returns: list[float] = []
        self._latest: tuple[Result, float | None, float | None] | None = None
        self._live = Live(console=Console(), get_renderable=self._panel, refresh_per_second=4)
        self._live.start(refresh=True)

    def show(self, result: Result, fraction: float | None, seconds_left: float | None) -> None:
        """Report a result, how near the run is to its limit, and the time until then."""
        self._latest = result, fraction, seconds_left
        if (mean := result["env_runners"]["episode_return_mean"]) is not None:
            self._returns.append(mean)

    def close(self) -> None:
        """Leave the latest result on show."""
        self._live.stop()

    def _panel(self) -> RenderableType:
        if self._latest is None:
            return self._title
        result, fraction, seconds_left = self._latest
        grid = Table.grid(padding=(0, 2))
        fields = _fields(result, seconds_left)
        if (finished := result["env_runners"]["episode_return_mean"]) is not None:
            fields["return"] = f"{_figure(finished)} in the latest finished episodes"
        for name, value in fields.items():
            grid.add_row(Text(name, style="dim"), Text(value))
        if self._returns and self._live.console.encoding.startswith("utf"):
            grid.add_row(Text("curve", style="dim"), Text(self._curve(), style="green"))
        if fraction is not None:
            grid.add_row(Text("done", style="dim"), ProgressBar(1, fraction, _CURVE_WIDTH))
        for found in result.get("diagnostics", ()):
            grid.add_row(Text(found["code"], style="yellow"), Text(found["message"]))
        return Group(self._title, grid)

    def _curve(self) -> str:
        last, points = len(self._returns) - 1, min(len(self._returns), _CURVE_WIDTH)
        values = [self._returns[last * point // max(1, points - 1)] for point in range(points)]
        low, span = min(values), (max(values) - min(values)) or 1.0
        return "".join(_BLOCKS[round((value - low) / span * 7)] for value in values)


def open_progress(title: str) -> LiveProgress | PlainProgress:
    """The display that suits the standard output."""
    live = sys.stdout.isatty() and not Console().is_dumb_terminal
    return LiveProgress(title) if live else PlainProgress(title)
