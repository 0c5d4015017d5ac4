"""Which settings belong to one policy and which to the run, and the config that a policy sees."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, TypeVar

from rondo.config.fields import notes_of
from rondo.errors import ConfigError, Problem, about_key, logger

_POLICY_SECTIONS = ("training", "rl_module", "connectors", "learners")
_RUN_ONLY = ("joint", "num_learners")  # In those sections, but the same for all policies.
# Settings that a policy takes from the run, unless it sets them itself.
_INHERITED = ("compute", "device", "normalize_actions", "gpu_share", "shared_modules")


class Config(Protocol):
    """The members of `AlgorithmConfig` that these functions use."""

    @property
    def settings(self) -> Any:
        """The validated settings."""

    def given(self) -> dict[str, Any]:
        """The settings that were set."""

    def to_dict(self) -> dict[str, Any]:
        """Every setting, by name."""

    def copy(self, *, frozen: bool = False) -> Self:
        """An independent copy."""

    def update_from_dict(self, changes: Mapping[str, Any]) -> Self:
        """Change settings."""

    def _section_of(self, name: str) -> str: ...
    def _adopt(self, given: dict[str, Any]) -> Self: ...


class Spec(Protocol):
    """The member of `PolicySpec` that these functions use."""

    @property
    def config(self) -> Any:
        """The policy's own config, its overrides, or None."""


AnyConfig = TypeVar("AnyConfig", bound=Config)


def is_for_policy(config: Config, name: str) -> bool:
    """Whether policies may differ in this setting. An unknown one raises ConfigError."""
    in_section = config._section_of(name) in _POLICY_SECTIONS
    return (in_section and name not in _RUN_ONLY) or name in _INHERITED


def for_one_policy(config: AnyConfig, quietly: bool = False) -> AnyConfig:
    """A frozen copy with only the settings that a `PolicySpec` can supply."""
    given = config.given()
    kept = {name: value for name, value in given.items() if is_for_policy(config, name)}
    if not quietly and (dropped := [name for name in given if name not in kept]):
        logger.warning(
            "PolicySpec(config=) supplies training, model, connector and exploration settings. "
            "The run's own config decides %s.",
            ", ".join(dropped),
        )
    return type(config)()._adopt(kept).copy(frozen=True)


def policy_settings(config: Config) -> dict[str, Any]:
    """The values in force of the settings that belong to a policy, and its algorithm."""
    given = config.given()
    return {
        name: value
        for name, value in config.to_dict().items()
        if name == "algorithm"
        or (name in given if name in _INHERITED else is_for_policy(config, name))
    }


def fixed_settings(config: Config) -> dict[str, Any]:
    """The settings that shape what a policy learns, and so cannot change once it exists."""
    fixed = {name for name, notes in notes_of(type(config.settings)).items() if notes["fixed"]}
    values = {k: v for k, v in config.to_dict().items() if k in fixed or k == "algorithm"}
    del values["model_config"]["max_seq_len"]  # It shapes only the batches.
    return values


def team_settings(config: Config) -> dict[str, Any]:
    """The settings on which policies must agree to share a learner, whatever their networks."""
    fixed = fixed_settings(config).keys() - {"algorithm"}
    return {k: v for k, v in policy_settings(config).items() if k not in fixed}


def as_seen_by(config: AnyConfig, spec: Spec) -> AnyConfig:
    """A run's config with one policy's settings in place."""
    if spec.config is None:
        return config
    if not isinstance(spec.config, Mapping):
        policy_config: AnyConfig = spec.config
        # The run's algorithm may have settings that the policy's lacks.
        known = notes_of(type(policy_config.settings))
        shared = {
            name: value
            for name, value in config.given().items()
            if name in known and (name in _INHERITED or not is_for_policy(config, name))
        }
        return type(policy_config)()._adopt(shared | policy_config.given())
    known = notes_of(type(config.settings))
    problems = []
    with about_key("config"):
        for key in spec.config:
            path = tuple(str(key).split("."))
            if path[0] in known and not is_for_policy(config, path[0]):
                message = f"{key!r} is a setting of the whole run, not of one policy."
                problems.append(Problem(path, message))
        if problems:
            raise ConfigError.of(problems)
        return config.copy().update_from_dict(spec.config)
