"""Settings that an earlier Rondo stored, completed so that they keep their behaviour."""

from collections.abc import Mapping
from typing import Any

# Settings whose default is not what Rondo did before it had them, with the value that is.
FORMER_BEHAVIOUR = {"normalize_observations": False, "normalize_rewards": False}


def upgraded(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Saved settings as plain data, with those that they predate, in policies' own configs too."""
    complete = {**saved, **{k: v for k, v in FORMER_BEHAVIOUR.items() if k not in saved}}
    if isinstance(policies := saved.get("policies"), dict):
        complete["policies"] = {key: _upgraded_spec(spec) for key, spec in policies.items()}
    return complete


def _upgraded_spec(spec: Any) -> Any:
    config = spec.get("config") if isinstance(spec, dict) else None
    is_whole = isinstance(config, dict) and "algorithm" in config
    return {**spec, "config": upgraded(spec["config"])} if is_whole else spec
