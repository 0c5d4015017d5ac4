"""Reading run folders and Ray Tune's trials. Nothing that they name is imported or run."""

import json
import os
import re
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rondo.checkpoint.paths import Location, Url, as_location
from rondo.checkpoint.store import MANIFEST
from rondo.config.files import SettingsFile
from rondo.errors import ConfigError, logger, printable
from rondo.reporting.custom_metrics import BUILT_IN_KEYS
from rondo.reporting.json_lines import read_rows
from rondo.reporting.report.curves import Curve
from rondo.reporting.run_folder import CONFIG_FILE, METRICS_FILE
from rondo.reporting.sweeps import SWEEPS_FILE, SweepRow

Key = tuple[str, ...]  # A number's path in a result. Not joined, as a policy's id may have a slash.
RETURN, LENGTH = ("env_runners", "episode_return_mean"), ("env_runners", "episode_len_mean")
EVALUATION_RETURN = ("evaluation", *RETURN)
POLICY_RETURNS = ("env_runners", "module_episode_returns_mean")
SPEED, SECONDS = ("steps_per_second",), ("time_total_s",)

_STEPS = "num_env_steps_sampled_lifetime"
_SCORES = RETURN, LENGTH, POLICY_RETURNS
_CHARTED = [*_SCORES, *(("evaluation", *key) for key in _SCORES), ("learners",), SPEED, SECONDS]
CUSTOM = "custom"  # The first part of the key of a metric that a callback reported.
_TUNE_RESULTS, _TUNE_PARAMS = "result.json", "params.json"
# What Rondo and Tune put at the top of a result, besides counts and times.
_NOT_CUSTOM = {
    *("training_iteration", "env_runners", "evaluation", "learners", "timers", "changes"),
    *("fault_tolerance", "diagnostics", *SPEED),
    *("config", "perf", "pid", "timestamp", "iterations_since_restore"),
}
_COUNTS_AND_TIMES = re.compile(r"num_(env|agent)_steps_.*|time_(.*_s|since_restore)")
# This setting only records the progress of self-play, though a resume reports it as a change.
_SELF_PLAY_DRAW = "policy_mapping_fn.OpponentDraw"
_LARGEST = 1e300  # Beyond it, an axis's arithmetic overflows.
_SEARCH_DEPTH = 3


class Change(NamedTuple):
    """A change of one setting in the course of a run."""

    steps: int  # How many had been sampled when it took effect.
    iteration: int  # The first under the new value.
    key: str
    old: Any
    new: Any


class Finding(NamedTuple):
    """A diagnostic of a run: its latest message, and the steps of its first and last results."""

    message: str
    first: int
    last: int


@dataclass
class Run:
    """What a report shows of one run folder."""

    name: str
    path: str
    settings: dict[str, Any]  # The latest, as plain data.
    iterations: int = 0
    steps: int = 0
    curves: dict[Key, Curve] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    sweeps: list[SweepRow] = field(default_factory=list)
    diagnostics: dict[str, Finding] = field(default_factory=dict)  # By code.
    warnings: list[str] = field(default_factory=list)

    def last(self, key: Key) -> float | None:
        """The latest value of a curve, if the run has that curve."""
        return float(self.curves[key].y[-1]) if key in self.curves else None


def read_runs(paths: Sequence[str | Path]) -> list[Run]:
    """The runs at these paths and URLs, or a few levels below them."""
    try:
        folders = {run.resolve(): run for path in paths for run in _runs_at(as_location(path))}
        runs = list(map(_read, folders.values(), _short_names(list(folders))))
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename or 'a run'}: {error.strerror}.") from None
    if not any(run.curves for run in runs):
        raise ConfigError(
            "There is nothing to chart or rank: there are no results with env steps in "
            f"{', '.join(map(str, folders.values()))}. Let a run finish an iteration first."
        )
    return runs


def log_warnings(runs: Sequence[Run]) -> None:
    """Log a warning for each fault that was found in the runs' files."""
    for run in runs:
        for warning in run.warnings:
            logger.warning("%s", printable(warning))


def has_runs(path: Location) -> bool:
    """Whether `read_runs` would find any there."""
    return any(True for _ in _search(path, _SEARCH_DEPTH))


def _short_names(folders: Sequence[Location]) -> list[str]:
    """Each folder's path, without the parents that all of them share."""
    parts = [re.split(r"[/\\]+", str(folder)) for folder in folders]
    levels = zip(*(path[:-1] for path in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(path[shared:]) for path in parts]


def _runs_at(path: Location) -> list[Location]:
    if not path.exists():
        raise ConfigError(f"There is no run at {path}: that path does not exist.")
    if found := list(_search(path, _SEARCH_DEPTH)):
        return found
    fix = "Name a folder that `rondo train`, `fit(out=...)` or Ray Tune wrote"
    parent = (path if isinstance(path, Url) else path.absolute()).parent
    if owner := next(filter(_is_run, [parent, parent.parent]), None):
        fix = f"Name the run that it is part of, {owner}"
    kind = "a checkpoint, not" if (path / MANIFEST).exists() else "not"
    raise ConfigError(f"{path} is {kind} a run folder: it has no {METRICS_FILE}. {fix}.")


def _search(path: Location, depth: int) -> Iterator[Location]:
    if _is_run(path):
        yield path
    elif depth and path.is_dir():
        children: list[Location] = list(path.iterdir())
        for child in sorted(children, key=str):
            readable = isinstance(child, Url) or os.access(child, os.R_OK | os.X_OK)
            if readable and not child.name.startswith("."):
                yield from _search(child, depth - 1)


def _is_run(path: Location) -> bool:
    return (path / METRICS_FILE).is_file() or _is_trial(path)


def _is_trial(path: Location) -> bool:
    return (path / _TUNE_RESULTS).is_file() and (path / _TUNE_PARAMS).is_file()


def _read(folder: Location, name: str) -> Run:
    is_trial = _is_trial(folder)
    log, config = (_TUNE_RESULTS, _TUNE_PARAMS) if is_trial else (METRICS_FILE, CONFIG_FILE)
    settings = _read_params(folder / config) if is_trial else _read_settings(folder / config)
    run = Run(name, str(folder), settings)
    run.sweeps, bad_sweeps = read_rows(folder / SWEEPS_FILE, SweepRow)
    bad_results = _read_log(folder / log, run)
    for file, count in (log, bad_results), (SWEEPS_FILE, bad_sweeps):
        if count:
            run.warnings.append(f"{name}: unreadable lines of {file} are left out ({count:,}).")
    if not run.settings:
        run.warnings.append(f"{name}: {config} is missing or unreadable, so it has no group.")
    if not run.curves:
        run.warnings.append(f"{name} has no results yet.")
    return run


def _read_settings(path: Location) -> dict[str, Any]:
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory() as scratch:
            if path.is_file():
                Path(scratch, path.name).write_bytes(path.read_bytes())
            return _read_settings(Path(scratch, path.name))
    try:
        return {str(key): value for key, value in SettingsFile(path).plain.items()}
    except ConfigError:
        return {}


def _read_params(path: Location) -> dict[str, Any]:
    """A trial's settings, without the addresses in reprs, which would set every trial apart."""
    try:
        params = json.loads(re.sub(rb" at 0x[0-9a-fA-F]+>", b">", path.read_bytes()))
    except ValueError:
        return {}
    return params if isinstance(params, dict) else {}


def _read_log(log: Location, run: Run) -> int:
    """Fill in the run's curves, changes and diagnostics, and count the unreadable lines."""
    points: dict[Key, array[float]] = defaultdict(lambda: array("d"))
    unreadable = 0
    with log.open("rb") as lines:
        for line in lines:
            try:
                result = json.loads(line)
                iteration, steps = int(result["training_iteration"]), int(result[_STEPS])
                new_steps = _at(result, ("env_runners", "num_env_steps_sampled"))
                new_steps = steps - run.steps if new_steps is None else int(new_steps)
                changes = [
                    Change(steps - new_steps, iteration, key, old, new)
                    for key, (old, new) in (result.get("changes") or {}).items()
                    if not key.startswith(_SELF_PLAY_DRAW)
                ]
                found = {str(d["code"]): str(d["message"]) for d in result.get("diagnostics") or ()}
                if seconds := result.get("time_this_iter_s"):
                    result[SPEED[0]] = new_steps / seconds
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
                # A live run's last line may be half written, which is no fault.
                unreadable += line.endswith(b"\n") and not line.isspace()
                continue
            if iteration <= run.iterations:  # Tune went back to a checkpoint, and kept the log.
                for flat in points.values():
                    while flat and flat[-2] >= steps:
                        del flat[-2:]
            run.iterations, run.steps = iteration, steps
            run.changes += changes
            for code, message in found.items():
                first = run.diagnostics[code].first if code in run.diagnostics else steps
                run.diagnostics[code] = Finding(message, first, steps)
            for key, value in _charted(result):
                points[key].extend((steps, value))
    for key, flat in points.items():
        if len(pairs := np.array(flat).reshape(-1, 2)):
            run.curves[key] = Curve(*pairs[np.argsort(pairs[:, 0], kind="stable")].T)
    return unreadable


def _charted(result: dict[str, Any]) -> Iterator[tuple[Key, float]]:
    for branch in _CHARTED:
        yield from _numbers(_at(result, branch), branch)
    for branch in ("env_runners",), ("evaluation", "env_runners"), ():
        known = BUILT_IN_KEYS if branch else _NOT_CUSTOM
        entries = _at(result, branch)
        if not isinstance(entries, dict):
            continue
        for name, value in entries.items():
            if name not in known and not _COUNTS_AND_TIMES.fullmatch(name):
                yield from _numbers(value, (CUSTOM, *branch, name))


def _at(result: Any, key: Key) -> Any:
    for part in key:
        result = result.get(part) if type(result) is dict else None
    return result


def _numbers(value: Any, key: Key) -> Iterator[tuple[Key, float]]:
    if type(value) in (float, int):
        if abs(value) < _LARGEST:  # False for NaN too.
            yield key, value
    elif isinstance(value, Mapping):
        for name, entry in value.items():
            yield from _numbers(entry, (*key, name))
