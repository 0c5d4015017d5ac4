"""What the charts of evaluation sweeps show: the return against the first swept key."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from rondo.reporting.report.charts import Chart, Line, in_parts, legend_label
from rondo.reporting.report.curves import Band, band_over
from rondo.reporting.report.groups import Group, as_text
from rondo.reporting.report.runs import Run
from rondo.reporting.run_folder import BEST
from rondo.reporting.sweeps import SweepRow


class _Series(NamedTuple):
    """What the rows of one line in a chart have in common."""

    group: int
    age: int  # 0 for the latest checkpoint that a run was swept at, so that seeds line up.
    conditions: tuple[str, ...]


_Rows = dict[str, dict[str, SweepRow]]  # By run, then by the text of the first key's value.


def conditions_of(row: SweepRow) -> list[str]:
    """How a row was played, where that is not the default."""
    words = [BEST] * (row.checkpoint == BEST) + ["exploring"] * row.explore
    return words + [f"{key}={as_text(value)}" for key, value in row.overrides.items()]


def latest_rows(run: Run) -> list[SweepRow]:
    """A run's sweep rows. Of a point scored again under the same conditions, only the latest."""
    rows = {
        (row.training_iteration, as_text(row.env_config), *conditions_of(row)): row
        for row in run.sweeps
    }
    return list(rows.values())


def sweep_charts(groups: Sequence[Group]) -> Iterator[Chart]:
    """A chart of the return for each stored sweep."""
    sweeps: dict[tuple[str, ...], dict[_Series, _Rows]] = {}
    for number, group in enumerate(groups):
        for run in group.runs:
            rows = latest_rows(run)
            iterations: dict[tuple[str, ...], set[int]] = {}
            for row in rows:
                iterations.setdefault(_sweep_identity(row), set()).add(row.training_iteration)
            for row in rows:
                (_, value), *others = row.env_config.items()
                fixed = [f"{key}={as_text(other)}" for key, other in others]
                swept_at = iterations[_sweep_identity(row)]
                age = sum(other > row.training_iteration for other in swept_at)
                series = _Series(number, age, (*fixed, *conditions_of(row)))
                by_run = sweeps.setdefault(tuple(row.env_config), {}).setdefault(series, {})
                by_run.setdefault(run.name, {})[as_text(value)] = row
    for keys, lines in sweeps.items():
        title = f"Sweep of {' and '.join(keys)}: return"
        make = partial(_chart, groups, lines)
        yield make(title, [])
        played = dict.fromkeys(p for row in _all_rows(lines) for p in row.module_episode_returns)
        if len(played) > 1:
            yield from in_parts(title, list(played), 1, make)


def _sweep_identity(row: SweepRow) -> tuple[str, ...]:
    return *row.env_config, "", *conditions_of(row)


def _all_rows(lines: dict[_Series, _Rows]) -> list[SweepRow]:
    return [row for runs in lines.values() for rows in runs.values() for row in rows.values()]


def _chart(
    groups: Sequence[Group], lines: dict[_Series, _Rows], title: str, policy: Sequence[str]
) -> Chart:
    """The chart of one sweep. `policy` holds one id, or none for the sum over all policies."""
    rows = _all_rows(lines)
    key = next(iter(rows[0].env_config))
    values = {as_text(row.env_config[key]): row.env_config[key] for row in rows}
    numeric = all(type(value) in (int, float) for value in values.values())
    places = {text: value if numeric else i for i, (text, value) in enumerate(values.items())}
    chart = Chart("Evaluation sweeps", title, key, "mean return", [], swept=True)
    chart.ticks = None if numeric else list(values)
    by_group = len({series.group for series in lines}) == len(lines)
    for number, (series, by_run) in enumerate(lines.items()):
        returns = [
            {
                places[text]: played
                for text, row in scored.items()
                if (played := _returns(row, policy))  # A policy may have played in no episode.
            }
            for scored in by_run.values()
        ]
        if returns := [by_place for by_place in returns if by_place]:
            first, *later = sorted({row.training_iteration for row in _all_rows({series: by_run})})
            when = f"iterations {first:,} to {later[-1]:,}" if later else f"iteration {first:,}"
            label = legend_label(groups, series.group, len(returns), *series.conditions, when)
            chart.lines.append(Line(label, _band(returns), series.group if by_group else number))
    return chart


def _returns(row: SweepRow, policy: Sequence[str]) -> list[float]:
    return row.module_episode_returns.get(policy[0], []) if policy else row.episode_returns


def _band(runs: Sequence[dict[float, list[float]]]) -> Band:
    """Over runs, the range of their means; for one run, a deviation of its episodes each way."""
    x = sorted({place for run in runs for place in run})
    means = [[fmean(run[place]) if place in run else np.nan for place in x] for run in runs]
    band = band_over(np.array(x, float), np.array(means))
    if len(runs) > 1:
        return band
    deviation = np.array([pstdev(runs[0][place]) for place in x])
    return band._replace(low=band.mean - deviation, high=band.mean + deviation)
