"""Ranking groups of seeds by their returns at a common number of env steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rondo.errors import ConfigError, suggest
from rondo.maths.intervals import CONFIDENCE, LEAST_SEEDS, Estimate, estimate, p_value
from rondo.reporting.report.groups import Group, differing_keys
from rondo.reporting.report.runs import CUSTOM, EVALUATION_RETURN, POLICY_RETURNS, RETURN, Key, Run

_UNEVEN = 1.1  # Runs stop between iterations, so equal limits give only similar lengths.
_NAMES = {RETURN: "training return", EVALUATION_RETURN: "evaluation return"}

Verdict = Literal["best", "worse", "within noise", "too few seeds", "other env"]


@dataclass
class Entry:
    """One group's row in a ranking. `verdict` and `p_value` compare it with the first row."""

    group: int  # Its index among the groups.
    runs: list[Run]  # Those that count.
    scores: list[float]
    estimate: Estimate
    verdict: Verdict = "best"
    p_value: float | None = None


@dataclass
class Ranking:
    """Groups from the best to the worst, and what a reader must know about that order."""

    groups: Sequence[Group]
    score: Key
    steps: int  # Where every run is scored.
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """The name of the score."""
        return _NAMES.get(self.score, metric_name(self.score))

    @property
    def caption(self) -> str:
        """A sentence that says what the figures are."""
        return (
            f"Interquartile mean (IQM) over seeds of the {self.kind} at {self.steps:,} steps, with "
            f"its {CONFIDENCE:.0%} bootstrap interval."
        )

    def table(self) -> list[list[str]]:
        """The entries as rows of text, under a header."""
        rows = [["Rank", "Group", "Seeds", "IQM", "Interval", "Against the best"]]
        for place, entry in enumerate(self.entries, 1):
            iqm, seeds, low, high = entry.estimate
            interval = "-" if low is None or high is None else f"{figure(low)} to {figure(high)}"
            label, verdict = self.groups[entry.group].label, entry.verdict if place > 1 else "-"
            rows.append([str(place), label, str(seeds), figure(iqm), interval, verdict])
        return rows


def rank(groups: Sequence[Group], steps: float | None = None, metric: str | None = None) -> Ranking:
    """The groups by `metric`, a key of their results, with the highest first. By default it is the
    evaluation return, or the training return if some run has only that.

    Each run is scored at `steps`, by default the end of the shortest, between its two nearest
    results. A run with no results around that point is left out, with a note.
    """
    runs = [run for group in groups for run in group.runs]
    scored = [run for run in runs if run.curves.keys() & {RETURN, EVALUATION_RETURN}]
    evaluated = sum(EVALUATION_RETURN in run.curves for run in scored)
    score: Key = EVALUATION_RETURN if 0 < evaluated == len(scored) else RETURN
    if metric is not None:
        score = _key_of(metric, runs)
    distinct = [_one_for_each_seed([r for r in g.runs if score in r.curves]) for g in groups]
    ends = {run.name: int(run.curves[score].x[-1]) for seeds in distinct for run in seeds}
    shortest, longest = min(ends.values(), default=0), max(ends.values(), default=0)
    if steps is not None and not 0 < steps <= longest:
        raise ConfigError(
            f"--steps must be above 0 and at most {longest:,}, where the last score of the "
            f"longest run is, not {steps:g}."
        )
    ranking = Ranking(groups, score, shortest if steps is None else int(steps))
    at = ranking.steps
    for index, seeds in enumerate(distinct):
        if counted := [run for run in seeds if run.curves[score].x[0] <= at <= ends[run.name]]:
            scores = [float(np.interp(at, *run.curves[score])) for run in counted]
            ranking.entries.append(Entry(index, counted, scores, estimate(scores)))
    ranking.entries.sort(key=lambda entry: -entry.estimate.iqm)
    _judge(groups, ranking.entries)

    notes = ranking.notes = _conclusions(groups, ranking.entries)
    by_policy = {key[-1] for run in runs for key in run.curves if key[:-1] == POLICY_RETURNS}
    if metric is None and len(by_policy) > 1:
        notes.append(
            "The return is summed over policies, which says little if they compete. To rank by "
            f"one, give --metric {'/'.join(POLICY_RETURNS)}/POLICY."
        )
    if metric is None and 0 < evaluated < len(scored):
        notes.append("Only some runs were evaluated, so all are ranked by their training return.")
    if steps is None and longest > _UNEVEN * shortest:
        notes.append(
            f"The runs differ in length, up to {longest:,} steps, so all are compared where the "
            f"shortest ends ({min(ends, key=ends.__getitem__)}). --steps chooses another point."
        )
    repeats = [run.name for run in runs if score in run.curves and run.name not in ends]
    if repeats:
        notes.append(f"Left out for repeating a seed of the group: {_listed(repeats)}.")
    known = {*repeats, *(run.name for entry in ranking.entries for run in entry.runs)}
    if lacking := [run.name for run in runs if run.name not in known]:
        notes.append(f"Left out for lack of a score at {at:,} steps: {_listed(lacking)}.")
    return ranking


def metric_name(key: Key) -> str:
    """A curve's key in the results, with slashes for nesting."""
    return "/".join(key[1:] if key[0] == CUSTOM else key)


def _key_of(metric: str, runs: Sequence[Run]) -> Key:
    keys = {metric_name(key): key for run in runs for key in run.curves}
    if metric not in keys:
        raise ConfigError(f"No run has a curve of {metric!r}. {suggest(metric, keys)}")
    return keys[metric]


def _one_for_each_seed(runs: Sequence[Run]) -> list[Run]:
    """The longest run of each seed. The rest are no new evidence."""
    longest: dict[object, str] = {}
    for run in sorted(runs, key=lambda run: -run.steps):
        seed = run.settings.get("seed")
        longest.setdefault(seed if isinstance(seed, int) else run.name, run.name)
    return [run for run in runs if run.name in longest.values()]


def _judge(groups: Sequence[Group], entries: Sequence[Entry]) -> None:
    for entry in entries[1:]:
        if "env" in differing_keys([groups[entries[0].group], groups[entry.group]]):
            entry.verdict = "other env"
            continue
        entry.p_value = p_value(entries[0].estimate, entry.estimate, len(entries))
        if entry.p_value is None:
            entry.verdict = "too few seeds"
        else:
            entry.verdict = "worse" if entry.p_value < 1 - CONFIDENCE else "within noise"


def _conclusions(groups: Sequence[Group], entries: Sequence[Entry]) -> list[str]:
    notes = []
    if close := [groups[e.group].label for e in entries if e.verdict == "within noise"]:
        notes.append(
            f"The lead of {groups[entries[0].group].label} over {_listed(close)} is within noise. "
            "More seeds may tell them apart."
        )
    if any(entry.estimate.low is None for entry in entries):
        notes.append(
            "One or two seeds are too few to tell a difference from noise, and get no interval. "
            f"Run at least {LEAST_SEEDS}, as with --seeds 5."
        )
    if keys := [
        key
        for key in differing_keys([groups[entry.group] for entry in entries])
        if key.removeprefix("evaluation_config.").partition(".")[0] in ("env", "env_config")
    ]:
        notes.append(f"The envs differ, in {_listed(keys)}, so scores may not be comparable.")
    return notes


def _listed(names: Sequence[str], most: int = 4) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def figure(value: float) -> str:
    """A score, to about as many digits as mean something."""
    return f"{value:,.1f}" if 10 <= abs(value) < 1e12 else f"{value:.3g}"
