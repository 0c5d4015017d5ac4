"""Settings that an earlier Rondo stored, completed so that they keep their behaviour."""

from collections.abc import Mapping
from typing import Any

# Newer settings whose default changed Rondo's behaviour, each with the value that restores it.
FORMER_BEHAVIOUR = {"normalize_observations": False, "normalize_rewards": False}
_FORMER_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "MADDPG": {"choice_update": "gumbel"},
    "BC": {"held_out_share": 0.0},
    "MARWIL": {"held_out_share": 0.0},
}


def later_settings(algorithm: str) -> list[str]:
    """The algorithm's newer settings whose default changed its behaviour."""
    return list(_FORMER_BY_ALGORITHM.get(algorithm, ()))


def upgraded(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Saved settings as plain data, with those that they predate, in policies' own configs too."""
    former = FORMER_BEHAVIOUR | _FORMER_BY_ALGORITHM.get(str(saved.get("algorithm")).upper(), {})
    if "input_" not in saved:  # A policy's own settings, which have none about data.
        former.pop("held_out_share", None)
    complete = {**saved, **{k: v for k, v in former.items() if k not in saved}}
    if isinstance(callbacks := saved.get("callbacks_class"), list):
        complete["callbacks_class"] = list(map(_upgraded_callback, callbacks))
    if isinstance(policies := saved.get("policies"), dict):
        complete["policies"] = {key: _upgraded_spec(spec) for key, spec in policies.items()}
    return complete


def _upgraded_callback(entry: Any) -> Any:
    """A saved callback, with `SelfPlay`'s former behaviour: uniform draws from its whole pool."""
    is_self_play = isinstance(entry, dict) and entry.get("$make") == "rondo:SelfPlay"
    if not is_self_play or not isinstance(entry.get("with"), dict):
        return entry
    return {**entry, "with": {"matchmaking": "uniform", "in_play": None, **entry["with"]}}


def _upgraded_spec(spec: Any) -> Any:
    config = spec.get("config") if isinstance(spec, dict) else None
    is_whole = isinstance(config, dict) and "algorithm" in config
    return {**spec, "config": upgraded(spec["config"])} if is_whole else spec
