"""`PolicySpec`, which describes one policy of a multi-agent run."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Self

from rondo import registry
from rondo.checkpoint.paths import Url, as_location
from rondo.config.fields import as_list, checked, connectors
from rondo.config.per_policy import for_one_policy, policy_settings
from rondo.errors import ConfigError, Problem, about_key, suggest
from rondo.foreign_names import advice_on_idiom, advice_on_value, declared_settings, translate

DEFAULT_POLICY = "default_policy"
RANDOM = "random"
_RLLIBS_FIELDS = {"policy_class", "observation_space", "action_space"}


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """One policy. With no arguments it is a new one, of the run's algorithm.

    Args:
        config: a config of any algorithm, which supplies this policy's training, model, connector
            and exploration settings; or a dict of such settings that change the run's for this
            policy.
        act: makes it scripted: `act(raw observation) -> action`, or "random" for legal random
            moves.
        checkpoint, policy_id: start from that saved policy, which may be frozen or train further.
        env_to_module, module_to_env: adapters put before and after the saved policy's connectors.
        overrides, trusted: as for `Policy.from_checkpoint`.
        explore: whether it samples its actions while frozen. By default it then acts greedily.
        spaces_of: an agent whose spaces it has. Needed only if agents differ and none is mapped to
            it.
    """

    config: Any = None
    act: Callable[[Any], Any] | str | None = None
    explore: bool = False
    spaces_of: Hashable | None = None
    checkpoint: Any = None
    policy_id: str | None = None
    env_to_module: list[Any] | None = None
    module_to_env: list[Any] | None = None
    overrides: Mapping[str, Any] | None = None
    trusted: bool = False
    # On a restored run, its checkpoint's folder and this policy's id, in case `checkpoint` is gone.
    saved_copy: tuple[str, str] | None = field(default=None, compare=False, repr=False)

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        """Refuse RLlib's arguments with advice, before the dataclass does so without."""
        if positional or keywords.keys() & _RLLIBS_FIELDS:
            advice = advice_on_idiom("policy_spec")
            raise ConfigError(f"PolicySpec takes keywords, and no class or space. {advice}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if not isinstance(self.explore, bool):
            raise ConfigError(f"PolicySpec(explore=) is True or False, not {self.explore!r}.")
        if isinstance(self.act, str) and ":" in self.act:
            object.__setattr__(self, "act", registry.load(self.act))
        if not (self.act is None or callable(self.act) or (self.act == RANDOM) is True):
            raise ConfigError(f"PolicySpec(act=) is a function or 'random', not {self.act!r}.")
        if self.act is not None and (self.config is not None or self.explore):
            raise ConfigError(
                "A scripted policy, PolicySpec(act=), takes no config and no explore."
            )
        extras = "policy_id", "env_to_module", "module_to_env", "overrides", "trusted"
        if self.checkpoint is None and (stray := [name for name in extras if getattr(self, name)]):
            raise ConfigError(
                f"PolicySpec({stray[0]}=) goes with checkpoint=. A new policy's connectors are in "
                "its config."
            )
        if self.checkpoint is not None:
            place = self.checkpoint
            if isinstance(place, Url) or hasattr(place, "filesystem"):  # As Ray Tune's have.
                place = str(as_location(place))
            if self.act is not None or not isinstance(place, str | os.PathLike):
                raise ConfigError("PolicySpec(checkpoint=) takes a folder's path, and no act=.")
            object.__setattr__(self, "checkpoint", os.fspath(place))
        for place in "env_to_module", "module_to_env":
            if (adapters := getattr(self, place)) is not None:
                with about_key(place):
                    object.__setattr__(self, place, checked(place, adapters, connectors))
        with about_key("config"):
            object.__setattr__(self, "config", _policy_config(self.config))

    @property
    def origin(self) -> tuple[str | None, str | None]:
        """The checkpoint and the id in it that this policy starts from."""
        return self.checkpoint, self.policy_id

    def to_dict(self) -> dict[str, Any]:
        """The fields that were given, with a config as its flat settings."""
        values = {entry: getattr(self, entry.name) for entry in fields(self) if entry.compare}
        given = {entry.name: value for entry, value in values.items() if value is not entry.default}
        if not isinstance(self.config, Mapping | None):
            given["config"] = policy_settings(self.config)
        return given


def _policy_config(config: Any) -> Any:
    if isinstance(config, Mapping) and "algorithm" in config:
        config = registry.algorithm_config_class(config["algorithm"]).from_dict(config)
    if hasattr(config, "settings_class") and not isinstance(config, type):
        return for_one_policy(config)
    if not isinstance(config, Mapping | None):
        raise ConfigError(
            f"PolicySpec(config=) takes a config such as DQNConfig(), not {config!r}."
            + advice_on_value("", config)
        )
    if config is None:
        return None
    settings, _, refusals = translate(config, declared_settings)
    if refusals:
        raise ConfigError.of(refusals.values())
    return settings


def as_policies(value: Any) -> dict[str, PolicySpec]:
    """Read the `policies` setting: a list of ids, or specs (or dicts of their fields) by id."""
    given = value.items() if isinstance(value, Mapping) else [(one, None) for one in as_list(value)]
    if not given:
        raise ValueError("it must name at least one policy")
    specs, problems = {}, []
    for position, (policy_id, spec) in enumerate(given):
        try:
            with about_key(policy_id if isinstance(value, Mapping) else position):
                specs[policy_id] = as_spec(policy_id, spec)
        except ConfigError as error:
            problems += error.problems
    if problems:
        raise ConfigError.of(problems)
    return specs


def as_spec(policy_id: object, spec: object) -> PolicySpec:
    """A policy's spec, from a PolicySpec, a dict of its fields, or None."""
    if not isinstance(policy_id, str) or not policy_id:
        raise ConfigError(f"A policy id is a non-empty string, not {policy_id!r}.")
    if isinstance(spec, PolicySpec):
        return spec
    if not isinstance(spec, Mapping | None):
        is_tuple = isinstance(spec, tuple | list)
        advice = f" {advice_on_idiom('policy_tuple')}" if is_tuple else advice_on_value("", spec)
        raise ConfigError(f"Policy {policy_id!r} needs a PolicySpec, not {spec!r}.{advice}")
    known = [entry.name for entry in fields(PolicySpec) if entry.compare]
    if unknown := [key for key in spec or () if key not in known and key not in _RLLIBS_FIELDS]:
        raise ConfigError.of(
            Problem((key,), f"Unknown key 'policies.{policy_id}.{key}'. {suggest(key, known)}")
            for key in unknown
        )
    with about_policy(policy_id):
        return PolicySpec(**(spec or {}))


@contextmanager
def about_policy(policy_id: str) -> Iterator[None]:
    """Have any ConfigError inside name the policy."""
    try:
        yield
    except ConfigError as error:
        if repr(policy_id) not in str(error):
            prefix = f"Policy {policy_id!r}: "
            error.args = (f"{prefix}{error}",)
            error.problems = [Problem(key, prefix + message) for key, message in error.problems]
        raise
