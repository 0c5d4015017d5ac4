"""`rondo compare`."""

import json
from typing import TYPE_CHECKING, Any

from rondo.cli.options import AsJson, AtSteps, Metric, Runs
from rondo.errors import ConfigError, printable

if TYPE_CHECKING:
    from rondo.reporting.report.ranking import Ranking


def compare(
    runs: Runs, steps: AtSteps = None, metric: Metric = None, as_json: AsJson = False
) -> None:
    """Rank settings by their return over seeds, and say which differences are noise."""
    ranking = ranking_of(runs, steps, metric)
    if not ranking.entries:
        raise ConfigError(
            "There is nothing to rank: no run has a return to compare. Train until an episode "
            "ends, or for an offline run set evaluation_interval."
        )
    print(json.dumps(_as_plain(ranking), indent=1) if as_json else ranking_text(ranking))


def ranking_of(
    paths: list[str], steps: float | None = None, metric: str | None = None
) -> "Ranking":
    """The ranking of the runs at these paths, with a warning for each fault in their files."""
    from rondo.reporting.report.groups import group_runs
    from rondo.reporting.report.ranking import rank
    from rondo.reporting.report.runs import log_warnings, read_runs

    runs = read_runs(paths)
    log_warnings(runs)
    return rank(group_runs(runs), steps, metric)


def ranking_text(ranking: "Ranking") -> str:
    """The ranking as a table for a terminal, with its notes."""
    rows = [list(map(printable, row)) for row in ranking.table()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "><>><<", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return "\n".join([ranking.caption, "", *table, "", *map(printable, ranking.notes)]).rstrip()


def _as_plain(ranking: "Ranking") -> dict[str, Any]:
    from rondo.maths.intervals import CONFIDENCE
    from rondo.reporting.report.groups import differing_keys
    from rondo.reporting.report.ranking import metric_name

    keys = differing_keys(ranking.groups)
    groups = [
        {
            "rank": place,
            "label": ranking.groups[entry.group].label,
            "settings": {key: ranking.groups[entry.group].settings.get(key) for key in keys},
            "seeds": entry.estimate.seeds,
            "iqm": entry.estimate.iqm,
            "low": entry.estimate.low,
            "high": entry.estimate.high,
            "verdict": entry.verdict,
            "p_value": entry.p_value,
            "runs": [
                {"path": run.path, "seed": run.settings.get("seed"), "score": score}
                for run, score in zip(entry.runs, entry.scores, strict=True)
            ],
        }
        for place, entry in enumerate(ranking.entries, 1)
    ]
    return {
        "metric": metric_name(ranking.score),
        "env_steps": ranking.steps,
        "confidence": CONFIDENCE,
        "groups": groups,
        "notes": ranking.notes,
    }
