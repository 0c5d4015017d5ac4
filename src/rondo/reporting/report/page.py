"""The HTML page. It holds its images and its style, has no script, and fetches nothing."""

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape
from statistics import fmean, pstdev
from typing import NamedTuple

from rondo.reporting.report.charts import Chart
from rondo.reporting.report.drawing import colour_of
from rondo.reporting.report.groups import UNSET, Group, as_text, differing_keys
from rondo.reporting.report.ranking import Ranking, figure
from rondo.reporting.report.runs import EVALUATION_RETURN, RETURN, SECONDS, Run
from rondo.reporting.report.sweep_charts import conditions_of, latest_rows

_SIGNATURE = '<meta name="generator" content="rondo report">'
_MOST_ROWS = 200
_SECTIONS = {
    "Ranking": "",
    "Returns": "A line is the mean over a group's runs, and its band runs from the lowest to the "
    "highest. It is pale where some have no results. A dashed rule, or a tick on the axis, marks "
    "a change of settings.",
    "Evaluation sweeps": "Over several runs, a band spans their means. For one run, it is a "
    "standard deviation of the episodes each way.",
    "Tournaments": "The players took each side equally often.",
    "Custom metrics": "What callbacks reported, under its key in the result.",
    "Losses": "",
    "Speed": "Each iteration's steps over its seconds, learning and evaluation included.",
    "Other learner figures": "Those that never change are left out.",
}
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff; margin: 0 auto;
  max-width: 1280px; padding: 24px; overflow-wrap: break-word }
h1 { font-size: 26px; margin: 0 0 4px }
h2 { font-size: 19px; margin: 36px 0 8px; padding-bottom: 4px; border-bottom: 1px solid #d9dee4 }
p, figcaption { color: #616e7c; margin: 4px 0 12px }
nav a { color: #0072b2; margin-right: 16px; text-decoration: none }
summary { cursor: pointer; margin: 8px 0 }
.warning { color: #7a4a00; background: #fff6e0; padding: 6px 12px; border-radius: 4px }
.charts { display: grid; gap: 16px 24px;
  grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)) }
figure { margin: 0; break-inside: avoid } img { width: 100% } figcaption { font-size: 13px }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: 14px }
th, td { text-align: left; vertical-align: top; padding: 4px 20px 4px 0; max-width: 32em;
  border-bottom: 1px solid #e9ecf0 }
th { color: #616e7c; font-weight: 600 }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.swatch { display: inline-block; width: 10px; height: 10px; border-radius: 5px; margin-right: 6px }
"""


class Picture(NamedTuple):
    """A chart, drawn as a PNG."""

    chart: Chart
    file_name: str
    png: bytes
    respelt: dict[str, str]  # Texts that no font could draw, and what stands for them.


class _Markup(str):
    """HTML that is safe as it is. Every other text is escaped."""


def pictures_in(page: bytes) -> set[str] | None:
    """The names of the PNGs that were written with a page, or None if it is not a report."""
    if _SIGNATURE.encode() not in page[:500]:
        return None
    return {name.decode() for name in re.findall(rb'<figure data-file="([\w-]+\.png)"', page)}


def render_page(
    groups: Sequence[Group], ranking: Ranking | None, pictures: Sequence[Picture]
) -> bytes:
    """The HTML of a report, with its pictures inside. One of tournaments alone has no groups."""
    runs = [run for group in groups for run in group.runs]
    title = _title(runs) if runs else "Tournaments"
    sections = {"Runs": [_runs_table(groups)]} if runs else {}
    if ranking is not None and len(runs) > 1 and ranking.entries:
        sections = {"Ranking": _ranking(ranking), **sections}
    if any(run.diagnostics for run in runs):
        sections["Diagnostics"] = [_diagnostics_table(runs)]
    for name, help_text in _SECTIONS.items():
        if figures := [_figure(each) for each in pictures if each.chart.section == name]:
            intro = [_tag("p", help_text)] if help_text else []
            charts = _tag("div", *figures, attributes='class="charts"')
            sections.setdefault(name, []).extend([*intro, charts])
    if "Evaluation sweeps" in sections:
        sections["Evaluation sweeps"].append(_folded("The figures", _sweeps_table(runs)))
    if any(run.changes for run in runs):
        sections["Changes of settings"] = [_changes_table(runs)]
    if runs:
        sections["Settings"] = _settings_tables(groups)
    links = [_tag("a", name, attributes=f'href="#s{i}"') for i, name in enumerate(sections)]
    body = [_tag("h1", title), _tag("nav", *links)]
    body += [_tag("p", text, attributes='class="warning"') for run in runs for text in run.warnings]
    for number, (name, parts) in enumerate(sections.items()):
        body += [_tag("h2", name, attributes=f'id="s{number}"'), *parts]
    head = (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">{_SIGNATURE}\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', title)}<style>{_CSS}</style></head>\n"
    )
    return f"{head}{_tag('body', *body)}</html>\n".encode(errors="backslashreplace")


def _tag(name: str, *children: str, attributes: str = "") -> _Markup:
    inner = "\n".join(part if isinstance(part, _Markup) else escape(part) for part in children)
    return _Markup(f"<{f'{name} {attributes}'.strip()}>{inner}</{name}>")


def _folded(summary: str, content: _Markup) -> _Markup:
    return _tag("details", _tag("summary", summary), content)


def _title(runs: Sequence[Run]) -> str:
    algorithms, envs = (
        list(dict.fromkeys(as_text(run.settings[key]) for run in runs if run.settings.get(key)))
        for key in ("algorithm", "env")
    )
    place = f" on {envs[0]}" if len(envs) == 1 else f" on {len(envs)} envs" if envs else ""
    return (", ".join(algorithms) or "Runs") + place


def _figure(picture: Picture) -> _Markup:
    chart, data = picture.chart, base64.b64encode(picture.png).decode()
    labels = [line.label for line in chart.lines] or chart.ticks or []
    words = escape(f"{chart.title}: {'; '.join(labels)}")
    notes = [f"“{spelt}” is “{text}”." for text, spelt in picture.respelt.items()]
    notes += [chart.note] if chart.note else []
    return _tag(
        "figure",
        _Markup(f'<img alt="{words}" src="data:image/png;base64,{data}">'),
        *([_tag("figcaption", *notes)] if notes else []),
        attributes=f'data-file="{picture.file_name}"',
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> _Markup:
    """An HTML table. A column without any text is aligned as numbers."""
    listed = list(rows)
    texts = [any(isinstance(row[i], str) for row in listed) for i in range(len(header))]

    def line(tag: str, cells: Sequence[str | float | None]) -> _Markup:
        kinds = ("" if is_text else 'class="number"' for is_text in texts)
        pairs = zip(cells, kinds, strict=True)
        return _tag("tr", *(_tag(tag, _cell(cell), attributes=kind) for cell, kind in pairs))

    table = _tag("table", line("th", header), *(line("td", row) for row in listed))
    return _tag("div", table, attributes='class="table"')


def _cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return figure(value)
    return f"{value:,}" if isinstance(value, int) else value


def _named(groups: Sequence[Group], number: int) -> _Markup:
    swatch = _tag("span", attributes=f'class="swatch" style="background: {colour_of(number)}"')
    return _Markup(swatch + escape(groups[number].label))


def _ranking(ranking: Ranking) -> list[_Markup]:
    header, *rows = ranking.table()
    for row, entry in zip(rows, ranking.entries, strict=True):
        row[1] = _named(ranking.groups, entry.group)
    return [
        _tag("p", ranking.caption),
        _table(header, rows),
        *(_tag("p", text) for text in ranking.notes),
    ]


def _diagnostics_table(runs: Sequence[Run]) -> _Markup:
    return _table(
        ["Run", "Code", "First at step", "Last at step", "Latest message"],
        (
            [run.name, code, finding.first, finding.last, finding.message]
            for run in runs
            for code, finding in run.diagnostics.items()
        ),
    )


def _runs_table(groups: Sequence[Group]) -> _Markup:
    header = "Run", "Group", "Seed", "Iterations", "Steps", "Seconds"
    return _table(
        [*header, "Last return", "Last evaluation"],
        (
            [
                *(run.name, _named(groups, number), as_text(run.settings.get("seed", "-"))),
                *(run.iterations, run.steps),
                *map(run.last, (SECONDS, RETURN, EVALUATION_RETURN)),
            ]
            for number, group in enumerate(groups)
            for run in group.runs
        ),
    )


def _sweeps_table(runs: Sequence[Run]) -> _Markup:
    header = "Run", "Iteration", "env_config", "Conditions", "First seed", "Episodes"
    return _table(
        [*header, "Return", "Deviation", "Min", "Max"],
        (
            [
                *(run.name, row.training_iteration, as_text(row.env_config)[1:-1]),
                *(", ".join(conditions_of(row)) or "-", row.seed, len(row.episode_returns)),
                *(reduce(row.episode_returns) for reduce in (fmean, pstdev, min, max)),
            ]
            for run in runs
            for row in latest_rows(run)
        ),
    )


def _changes_table(runs: Sequence[Run]) -> _Markup:
    rows: list[list[str | float | None]] = [
        [run.name, change.iteration, change.steps, change.key, *map(as_text, change[3:])]
        for run in runs
        for change in run.changes[:_MOST_ROWS]
    ]
    table = _table(["Run", "From iteration", "At step", "Setting", "Old", "New"], rows)
    if more := sum(len(run.changes[_MOST_ROWS:]) for run in runs):
        table = _tag("div", table, _tag("p", f"The logs hold {more:,} later changes."))
    return table if len(rows) <= 20 else _folded(f"{len(rows) + more:,} changes", table)


def _settings_tables(groups: Sequence[Group]) -> list[_Markup]:
    known = [number for number, group in enumerate(groups) if group.runs[0].settings]
    if not known:
        return [_tag("p", "No run has a config.")]
    differing, parts = differing_keys(groups), []
    if differing:
        rows = [[key, *(groups[n].settings.get(key, UNSET) for n in known)] for key in differing]
        parts.append(_table(["What differs", *(_named(groups, n) for n in known)], rows))
    shared = [pair for pair in groups[known[0]].settings.items() if pair[0] not in differing]
    summary = "What all runs share" if len(groups) > 1 else "Every setting"
    return [*parts, _folded(summary, _table(["Setting", "Value"], shared))]
