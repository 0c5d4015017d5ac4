"""Which runs are seeds of one experiment, and what to call each experiment."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rondo.reporting.report.runs import Run

UNSET = "unset"
_LONGEST_VALUE, _LONGEST_LABEL = 40, 80
_SUBJECT = "algorithm", "env"
_TRACKER = re.compile(r"(rondo[\w.]*:)?(MLflow|Wandb)Logger\b")


@dataclass
class Group:
    """Runs whose settings differ only in the seed."""

    runs: list[Run]
    settings: dict[str, str]  # As text by dotted key, without the seed.
    label: str = ""


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """The runs in groups, each labelled with what sets it apart."""
    found: dict[object, Group] = {}
    for run in runs:
        settings = _settings_as_text(run)
        identity = frozenset(settings.items()) if run.settings else run.name
        found.setdefault(identity, Group([], settings)).runs.append(run)
    groups = list(found.values())
    labels = [shortened(_label(group, groups), _LONGEST_LABEL) for group in groups]
    uses = Counter(labels)
    for group, label in zip(groups, labels, strict=True):
        group.label = label if uses[label] == 1 else f"{label} [{group.runs[0].name}]"
    return groups


def differing_keys(groups: Sequence[Group]) -> list[str]:
    """The dotted keys of the settings in which the groups differ."""
    known = [group.settings for group in groups if group.runs[0].settings]
    keys = dict.fromkeys(key for settings in known for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in known}) > 1]


def _label(group: Group, groups: Sequence[Group]) -> str:
    if not group.runs[0].settings:
        return group.runs[0].name
    subject = [group.settings.get(key, UNSET) for key in _SUBJECT]
    differing = differing_keys(groups)
    known = group.runs[0].settings  # An offline run may have no env.
    parts = [group.settings[key] for key in _SUBJECT if key in differing and known.get(key)]
    # Algorithms and envs differ in many defaults, so compare only with groups that share both.
    peers = [g for g in groups if [g.settings.get(key, UNSET) for key in _SUBJECT] == subject]
    parts += [
        f"{key}={shortened(group.settings.get(key, UNSET), _LONGEST_VALUE)}"
        for key in differing_keys(peers)
    ]
    return ", ".join(parts) or group.settings.get("algorithm", "all runs")


def _settings_as_text(run: Run) -> dict[str, str]:
    """A run's settings by dotted key, without the seed. One that changed is "first → latest"."""
    settings = dict(_flattened(run.settings))
    if isinstance(callbacks := run.settings.get("callbacks_class"), list):
        # Where a run is logged, and under what name, has no bearing on what it learns.
        others = [text for text in map(as_text, callbacks) if not _TRACKER.match(text)]
        settings["callbacks_class"] = as_text(others)
    firsts = {change.key: change.old for change in reversed(run.changes)}
    for key, old in firsts.items():
        for entry, first in _flattened({key: old}):
            if first != (latest := settings.get(entry, UNSET)):
                settings[entry] = f"{first} → {latest}"
    settings.pop("seed", None)
    return settings


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        # The order of a mapping's rules matters, so they stay together.
        nests = isinstance(value, dict) and key != "policy_mapping"
        if nests and not any(str(name).startswith("$") for name in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", as_text(value)


def as_text(plain: Any) -> str:
    """A setting's value, from the plain form that files hold."""
    match plain:
        case {"$unset": _}:
            return UNSET
        case {"$make": "rondo:OpponentDraw"}:
            return "OpponentDraw"  # Its arguments say only how far self-play has come.
        case {"$make": str(name), "with": dict(arguments)}:
            listed = ", ".join(f"{key}={as_text(value)}" for key, value in arguments.items())
            return f"{name.rpartition(':')[2]}({listed})"
        case {"$array": str(content), "dtype": dtype, "shape": list(shape)}:
            digest = hashlib.sha256(content.encode()).hexdigest()[:6]  # To tell arrays apart.
            return f"{dtype} array {tuple(shape)} {digest}"
        case dict() if str(next(iter(plain), "")).startswith("$"):
            return as_text(next(iter(plain.values())))
        case dict():
            return "{" + ", ".join(f"{key}: {as_text(value)}" for key, value in plain.items()) + "}"
        case list():
            return "[" + ", ".join(map(as_text, plain)) + "]"
        case float():
            return f"{plain:.12g}"  # Without the noise of arithmetic, and 5.0 as 5.
    return str(plain)


def shortened(text: str, length: int) -> str:
    """The text cut to `length` in the middle, since paths and names tend to differ at the ends."""
    half = length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"
