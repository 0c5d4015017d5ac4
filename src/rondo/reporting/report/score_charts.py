"""What the charts of a ranking show: the score against each number that was swept."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rondo.reporting.report.charts import MOST_CHARTS, Chart, Line
from rondo.reporting.report.curves import Band
from rondo.reporting.report.groups import UNSET, differing_keys, shortened
from rondo.reporting.report.ranking import Entry, Ranking

_MOST_LINES = 8


def score_charts(ranking: Ranking) -> Iterator[Chart]:
    """A chart for each numeric setting in which the groups differ, with a line for each
    combination of the other settings. A random search has too many of those, and gets points."""
    entries = [entry for entry in ranking.entries if entry.runs[0].settings]
    groups = [ranking.groups[entry.group] for entry in entries]
    keys = differing_keys(groups)
    columns = {key: [_number(group.settings.get(key, UNSET)) for group in groups] for key in keys}
    numeric = [key for key in keys if all(map(math.isfinite, columns[key]))]
    for key in numeric[:MOST_CHARTS]:
        series: dict[str, list[tuple[float, Entry]]] = {}
        for x, entry, group in zip(columns[key], entries, groups, strict=True):
            others = [f"{name}={group.settings.get(name, UNSET)}" for name in keys if name != key]
            series.setdefault(", ".join(others) or "IQM", []).append((x, entry))
        joined = len(series) <= _MOST_LINES and len(series) < len(entries)
        if not joined:
            series = {"IQM": list(zip(columns[key], entries, strict=True))}
        lines = [
            Line(shortened(label, 80), _band(points), colour)
            for colour, (label, points) in enumerate(series.items())
        ]
        y_label = f"{shortened(ranking.kind, 28)} at {ranking.steps:,} steps"
        yield Chart("Ranking", f"Score by {key}", key, y_label, lines, swept=True, joined=joined)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _band(points: Sequence[tuple[float, Entry]]) -> Band:
    rows = [
        (x, iqm, iqm if low is None else low, iqm if high is None else high)
        for x, (iqm, _, low, high) in ((x, entry.estimate) for x, entry in points)
    ]
    x, iqm, low, high = np.array(sorted(rows)).T
    return Band(x, iqm, low, high, np.ones(len(rows), bool))
