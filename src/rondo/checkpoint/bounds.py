"""Limits on a checkpoint's contents, checked before anything is built from it.

Checksums do not show that Rondo wrote a checkpoint, and a few edited bytes must not be able to take
all the memory or start a host of processes.
"""

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rondo.config.diff import changed
from rondo.config.space_serialisation import MOST_ENTRIES
from rondo.errors import IncompatibleError

MOST_LEVELS = 256
MOST_EVALUATION_RUNNERS = 256
MOST_LEARNERS = 64
MOST_ENVS = 2**16
_UNUSED_WEIGHTS = 10**7  # Room for a model_config that no policy uses.


def _containers(data: Any) -> Iterator[Any]:
    """Every list and dict in JSON data, found without recursion."""
    level = [data]
    for _ in range(MOST_LEVELS + 1):
        if not (level := [value for value in level if isinstance(value, dict | list)]):
            return
        yield from level
        level = [v for value in level for v in (value.values() if type(value) is dict else value)]
    raise ValueError(f"its values are nested more than {MOST_LEVELS} levels deep")


def require_shallow(data: Any) -> None:
    for _ in _containers(data):
        pass


def check_manifest(manifest: Mapping[str, Any]) -> None:
    if type(manifest["format_version"]) is not int or manifest["format_version"] < 1:
        raise ValueError("its format_version is no version")
    if not isinstance(manifest["kind"], str) or not isinstance(manifest["summary"], dict):
        raise ValueError("it needs a kind and a summary")
    if "policies" not in manifest["parts"]:
        raise ValueError("it lists no policies")
    for name, files in manifest["parts"].items():
        if not isinstance(files, dict) or "data" not in files:
            raise ValueError(f"its part {name!r} has no data")


def check_policies(entries: Any) -> None:
    ids = [entry["id"] for entry in entries]
    if not ids or not all(isinstance(one, str) for one in ids) or len(set(ids)) < len(ids):
        raise ValueError("its policies need ids, which are distinct strings")
    for entry in entries:
        # Heads and built-in connectors lay out an entry for each choice.
        spaces = [entry.get("network_action_space")]
        if not _has_custom_code([entry.get("settings"), entry.get("env_to_module")]):
            spaces += [entry.get("observation_space"), entry.get("unadapted_observation_space")]
        for space in spaces:
            if _choices(space) > MOST_ENTRIES:
                raise ValueError(f"a policy's space has more than {MOST_ENTRIES:,} choices")


def _has_custom_code(data: Any) -> bool:
    return any(
        "$code" in part or "$unsaved" in part or not part.get("$make", "rondo").startswith("rondo")
        for part in _containers(data)
        if isinstance(part, dict)
    )


def _choices(space: Any) -> float:
    parts = [part for part in _containers(space) if isinstance(part, dict)]
    sizes = [part["n"] for part in parts if part.get("type") == "Discrete"]
    sizes += [part["nvec"] for part in parts if part.get("type") == "MultiDiscrete"]
    return sum(float(np.abs(np.array(size, np.float64)).sum()) for size in sizes)


def check_settings(saved: Mapping[str, Any], runners: list[Any], policies: int, size: int) -> None:
    """Check saved settings against the saved runners, the policy count and the files' bytes."""
    layout = [max(1, saved["num_env_runners"]), saved["num_envs_per_env_runner"]]
    if layout != [len(runners), runners[0]["num_envs"]]:
        raise ValueError("its runner counts are not those of the saved runners")
    if len(saved["policies"] or ()) > policies:
        raise ValueError("it has more policies than were saved")
    if _declared_weights(saved) > size + _UNUSED_WEIGHTS:
        raise ValueError("its model_config describes networks far larger than its files")


def _declared_weights(settings: Mapping[str, Any]) -> int:
    """A lower bound on the weights of the largest network that saved settings describe."""
    model = changed({}, settings).get("model_config", {})
    widths = [1, *model.get("fcnet_hiddens", ()), *model.get("head_fcnet_hiddens", ())]
    filters = model.get("conv_filters") or ()
    channels = [1, *(layer[0] for layer in filters)]
    cell = [model.get("lstm_cell_size", 0)] * 2
    weights = sum(int(a) * int(b) for sizes in (widths, channels, cell) for a, b in pairwise(sizes))
    for count, kernel, *_ in filters:
        height, width = kernel if isinstance(kernel, list) else (kernel, kernel)
        weights += int(count) * int(height) * int(width)
    configs = [spec.get("config") for spec in (settings.get("policies") or {}).values()]
    return max([weights, *(_declared_weights(config) for config in configs if config)])


def check_counts(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Limit the env and process counts, which no file's size bounds, unless they are overridden."""
    limits = {
        "num_envs_per_env_runner": MOST_ENVS,
        "evaluation_config.num_envs_per_env_runner": MOST_ENVS,
        "evaluation_num_env_runners": max(MOST_EVALUATION_RUNNERS, os.cpu_count() or 1),
        "num_learners": MOST_LEARNERS,
    }
    for name, limit in limits.items():
        count = _setting(values, name)
        if isinstance(count, int | float) and count > limit and _setting(overrides, name) is None:
            raise IncompatibleError(
                f"The checkpoint's {name} is above {limit:,}. Give the number that you want with "
                f"overrides={{{name!r}: ...}}, or with --set."
            )


def _setting(values: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        values = values.get(key) if isinstance(values, Mapping) else None
    return values
