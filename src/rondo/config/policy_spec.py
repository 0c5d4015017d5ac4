"""What a policy is, in a run with several."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from rondo.config.fields import as_list
from rondo.errors import ConfigError, suggest

DEFAULT_POLICY = "default_policy"


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """One policy. With no arguments it is a new one, of the run's algorithm.

    explore: whether it samples its actions while frozen. By default it then acts greedily.
    """

    explore: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.explore, bool):
            raise ConfigError(f"PolicySpec(explore=) is True or False, not {self.explore!r}.")

    def to_dict(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value is not field.default}


def as_policies(value: Any) -> dict[str, PolicySpec]:
    """Read the `policies` setting: a list of ids, or specs (or dicts of their fields) by id."""
    given = value if isinstance(value, Mapping) else dict.fromkeys(as_list(value))
    if not given:
        raise ValueError("it must name at least one policy")
    return {policy_id: as_spec(policy_id, spec) for policy_id, spec in given.items()}


def as_spec(policy_id: object, spec: object) -> PolicySpec:
    if not isinstance(policy_id, str) or not policy_id:
        raise ConfigError(f"A policy id is a non-empty string, not {policy_id!r}.")
    if isinstance(spec, PolicySpec):
        return spec
    if not isinstance(spec, Mapping | None):
        raise ConfigError(f"Policy {policy_id!r} needs a PolicySpec, not {spec!r}.")
    known = [field.name for field in fields(PolicySpec)]
    for key in spec or ():
        if key not in known:
            raise ConfigError(f"Unknown key 'policies.{policy_id}.{key}'. {suggest(key, known)}")
    return PolicySpec(**(spec or {}))
