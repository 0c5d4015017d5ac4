"""`RLModuleSpec` and `MultiRLModuleSpec`, and the settings that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from rondo.errors import ConfigError, logger

# The arguments that Rondo has no use for: whether it can do without each, and what to do instead.
_SPACES = True, "Spaces come from the env and the connectors"
_LOAD = False, "Start from a saved policy with `PolicySpec(checkpoint=...)`"
UNUSED_ARGUMENTS = {
    "observation_space": _SPACES,
    "action_space": _SPACES,
    "inference_only": (True, "Freeze a policy by leaving it out of `policies_to_train`"),
    "learner_only": (False, "A learner subclass trains any module that it holds"),
    "catalog_class": (False, "Make the layers in `setup`, or use `.rl_module(encoder=MyEncoder)`"),
    "load_state_path": _LOAD,
    "modules_to_load": _LOAD,
    "multi_rl_module_class": (False, "Share layers with `.rl_module(shared_modules={...})`"),
}


@dataclass
class RLModuleSpec:
    """A module's class and its `model_config`, for `.rl_module(rl_module_spec=...)`.

    With no `module_class`, `model_config` shapes the built-in network. Any of RLlib's other
    arguments is refused or warned of when the config takes the spec.
    """

    module_class: Any = None
    observation_space: Any = None
    action_space: Any = None
    inference_only: bool = False
    learner_only: bool = False
    model_config: Mapping[str, Any] | None = None
    catalog_class: Any = None
    load_state_path: Any = None

    def build(self) -> Any:
        """An instance of `module_class` for the spec's spaces, to try by hand."""
        _check_unused_arguments(self, "observation_space", "action_space")
        if self.module_class is None:
            raise ConfigError("RLModuleSpec.build needs a module_class.")
        return self.module_class(self.observation_space, self.action_space, self.model_config)


@dataclass(kw_only=True)
class MultiRLModuleSpec:
    """An `RLModuleSpec` for each policy id in `rl_module_specs`. Other policies get the run's
    network. Any of RLlib's other arguments is refused or warned of."""

    rl_module_specs: Mapping[str, RLModuleSpec]
    multi_rl_module_class: Any = None
    observation_space: Any = None
    action_space: Any = None
    inference_only: bool | None = None
    model_config: Mapping[str, Any] | None = None
    load_state_path: Any = None
    modules_to_load: Any = None


def settings_of(spec: Any) -> dict[str, Any]:
    """Rondo's settings for the value of `rl_module_spec`."""
    if not isinstance(spec, MultiRLModuleSpec):
        return {} if spec is None else _for_one_policy(spec)
    _check_unused_arguments(spec)
    if spec.model_config:
        raise ConfigError("Give model_config to each RLModuleSpec, not to the MultiRLModuleSpec.")
    if dotted := [name for name in spec.rl_module_specs if "." in name]:
        raise ConfigError(f"MultiRLModuleSpec takes no policy id with a dot, as {dotted[0]!r} has.")
    return {
        f"policies.{policy_id}.config.{key}": value
        for policy_id, one in spec.rl_module_specs.items()
        for key, value in (_for_one_policy(one) or {"module": None}).items()
    }


def _for_one_policy(spec: Any) -> dict[str, Any]:
    if not isinstance(spec, RLModuleSpec):
        raise ConfigError(f"rl_module_spec takes the RLModuleSpec of rondo.rllib, not {spec!r}.")
    _check_unused_arguments(spec)
    given = dict(spec.model_config or {})
    settings = {f"model_config.{key}": value for key, value in given.items()}
    if spec.module_class is None:
        return settings
    # Among the module's own keys, a value that equals Rondo's default still counts as given.
    custom = {
        f"model_config.custom_model_config.{k}": v for k, v in given.items() if k != "max_seq_len"
    }
    return {"module": spec.module_class, **settings, **custom}


def _check_unused_arguments(spec: Any, *used: str) -> None:
    for field in fields(spec):
        name, value = field.name, getattr(spec, field.name)
        if name in UNUSED_ARGUMENTS and name not in used and value not in (None, False):
            is_harmless, advice = UNUSED_ARGUMENTS[name]
            argument = f"{type(spec).__name__}({name}=)"
            if not is_harmless:
                raise ConfigError(f"{argument} has no counterpart. {advice}.")
            logger.warning("%s has no effect in Rondo. %s.", argument, advice)
