"""What the charts of the training logs show. Drawing them is another file's job."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rondo.maths.trees import Array
from rondo.reporting.report.curves import Band, band_of
from rondo.reporting.report.groups import Group, as_text, shortened
from rondo.reporting.report.runs import CUSTOM, LENGTH, POLICY_RETURNS, RETURN, SPEED, Key

POLICIES_A_CHART = 8
MOST_CHARTS = 12  # Of one quantity, however many policies there are.
_MOST_CUSTOM = 48
_DASHES = 4  # As many as can be told apart.
_BOOKKEEPING = "num_", "replay_"


class Line(NamedTuple):
    """A band in a chart, with its label and style."""

    label: str
    band: Band
    colour: int
    dash: int = 0


class Mark(NamedTuple):
    """A step at which settings changed."""

    x: float
    text: str
    colour: int | None  # None where the lines' colours do not stand for groups.


@dataclass
class Chart:
    """Everything that is drawn in one picture."""

    section: str
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    marks: list[Mark] = field(default_factory=list)
    ticks: list[str] | None = None  # For an x that is no number: the names of 0, 1, 2...
    swept: bool = False  # Whether x is a setting's value, and not a count of steps.
    joined: bool = True  # Whether lines join the points.
    note: str = ""
    cells: Array | None = None  # In place of lines: shares, with `ticks` along both axes.


def legend_label(groups: Sequence[Group], number: int, runs: int, *details: str) -> str:
    """A line's label: its group, the details and the number of runs."""
    named = len(groups) > 1 or not details
    label = ", ".join([groups[number].label, *details] if named else details)
    return f"{label} ({runs} runs)" if runs > 1 else label


class TrainingCharts:
    """The charts of what the runs' logs hold."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        runs = [run for group in groups for run in group.runs]
        self._keys = dict.fromkeys(key for run in runs for key in run.curves)
        self._learners = list(dict.fromkeys(key[1] for key in self._under(("learners",), 2)))

    def __iter__(self) -> Iterator[Chart]:
        return (chart for chart in self._every_chart() if chart.lines)

    def _every_chart(self) -> Iterator[Chart]:
        for name, prefix in ("Training", ()), ("Evaluation", ("evaluation",)):
            keys = {key[-1]: key for key in self._under((*prefix, *POLICY_RETURNS), 1)}
            y_label = "mean return, summed over policies" if len(keys) > 1 else "mean return"
            yield self._chart("Returns", f"{name} return", y_label, {"": (*prefix, *RETURN)})
            if len(keys) > 1:
                yield from self._by_policy("Returns", f"{name} return", "mean return", keys, 1)
        yield self._chart("Returns", "Episode length", "mean steps", {"": LENGTH})
        custom = self._under((CUSTOM,), 1)
        for key in custom[:_MOST_CUSTOM]:
            chart = self._chart("Custom metrics", "/".join(key[1:]), "", {"": key})
            if (left_out := len(custom) - _MOST_CUSTOM) > 0 and key == custom[_MOST_CUSTOM - 1]:
                chart.note = f"{left_out:,} more are not drawn; TensorBoard has them."
            yield chart
        terms: dict[str, dict[str, Key]] = {}
        for key in self._under(("learners",), 2):
            if not key[2].startswith(_BOOKKEEPING):
                terms.setdefault("/".join(key[2:]), {})[key[1]] = key
        for term in sorted(terms, key=lambda term: term != "total_loss"):
            if "loss" in term:
                yield from self._by_policy("Losses", term, "", terms[term], _DASHES)
        yield self._chart("Speed", "Speed", "steps per second", {"": SPEED})
        for term, keys in terms.items():
            if "loss" not in term and self._varies(list(keys.values())):
                yield from self._by_policy("Other learner figures", term, "", keys, _DASHES)

    def _under(self, branch: Key, depth: int) -> list[Key]:
        size = len(branch)
        return [key for key in self._keys if key[:size] == branch and len(key) >= size + depth]

    def _varies(self, keys: Sequence[Key]) -> bool:
        curves = (run.curves for group in self._groups for run in group.runs)
        return any(np.ptp(run[key].y) > 0 for run in curves for key in keys if key in run)

    def _by_policy(
        self, section: str, title: str, y_label: str, keys: Mapping[str, Key], among_groups: int
    ) -> Iterator[Chart]:
        """The charts of a quantity that each policy has.

        With several groups, colours stand for those, and `among_groups` policies share a chart.
        """
        if len(keys) == 1 and len(self._learners) == 1:
            yield self._chart(section, title, y_label, {"": next(iter(keys.values()))})
            return
        policies = sorted(keys, key=lambda policy: policy not in self._learners)
        size = POLICIES_A_CHART if len(self._groups) == 1 else among_groups
        yield from in_parts(
            title,
            policies,
            size,
            lambda name, part: self._chart(section, name, y_label, {p: keys[p] for p in part}),
        )

    def _chart(self, section: str, title: str, y_label: str, keys: Mapping[str, Key]) -> Chart:
        chart = Chart(section, title, "", y_label, [])
        alone, units = len(self._groups) == 1, set()
        for number, group in enumerate(self._groups):
            before = len(chart.lines)
            for place, (policy, key) in enumerate(keys.items()):
                if curves := [run.curves[key] for run in group.runs if key in run.curves]:
                    details = [policy] * (len(keys) > 1)
                    label = legend_label(self._groups, number, len(curves), *details)
                    style = (place, 0) if alone else (number, place)
                    chart.lines.append(Line(label, band_of(curves), *style))
            if len(chart.lines) > before:
                chart.marks += _marks(group, None if alone else number)
                units.add("dataset rows" if group.runs[0].settings.get("input_") else "env steps")
        chart.x_label = " or ".join(sorted(units, reverse=True))
        return chart


def in_parts(
    title: str, policies: Sequence[str], size: int, make: Callable[[str, Sequence[str]], Chart]
) -> list[Chart]:
    """`make(title, some policies)` for `size` policies at a time, up to `MOST_CHARTS` times."""
    parts = [policies[start : start + size] for start in range(0, len(policies), size)]
    charts = []
    for number, part in enumerate(parts[:MOST_CHARTS], 1):
        which = f"of {part[0]}" if len(part) == 1 else "by policy"
        count = f" ({number}/{len(parts)})" if len(parts) > 1 and len(part) > 1 else ""
        charts.append(make(f"{title} {which}{count}", part))
    if left_out := len(policies[size * MOST_CHARTS :]):
        charts[-1].note = f"{left_out:,} more policies are not drawn; TensorBoard has every curve."
    return charts


def _marks(group: Group, colour: int | None) -> list[Mark]:
    texts: dict[int, dict[str, None]] = {}
    for change in (change for run in group.runs for change in run.changes):
        text = f"{change.key.removeprefix('env_config.')} → {as_text(change.new)}"
        texts.setdefault(change.steps, {})[text] = None
    return [Mark(steps, shortened(", ".join(keys), 36), colour) for steps, keys in texts.items()]
