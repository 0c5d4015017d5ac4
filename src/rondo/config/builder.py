"""`AlgorithmConfig`: a builder, a flat dict and a YAML file over one declaration of settings."""

import copy
import os
import reprlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from pydantic import BaseModel, ValidationError

from rondo import registry, rllib_names
from rondo.callbacks import HOOK_ARGUMENTS
from rondo.config.changes import UNSET, changed, copied, same
from rondo.config.files import SettingsFile, settings_as_yaml
from rondo.config.plain import find_unsaved
from rondo.config.policy_spec import PolicySpec
from rondo.config.settings import ModelSettings, Settings
from rondo.errors import ConfigError, logger, suggest
from rondo.rllib_names import ALIASES, advice_on, advice_on_value, is_converted, is_rllibs

if TYPE_CHECKING:
    from rondo.training.algorithm import Algorithm

_NOT_GIVEN: Any = object()
_POLICY_SECTIONS = ("training", "rl_module", "connectors", "learners")
_INHERITED = ("compute", "device", "normalize_actions")  # A policy's own only if it gives them.


class AlgorithmConfig:
    """The settings of a run. Use an algorithm's subclass, such as `PPOConfig`.

    Builder methods change the config and return it; a call that is refused changes nothing.
    Settings read as attributes.
    """

    algorithm: ClassVar[str]
    settings_class: ClassVar[type[Settings]]
    default_learner: ClassVar[type[Any]]

    def __init__(self) -> None:
        if type(self) is AlgorithmConfig:
            raise ConfigError("Start from an algorithm's config, such as PPOConfig().")
        self._frozen = False
        self._sources: dict[str, str] = {}  # The key, Rondo's or RLlib's, that last set each.
        self._adopt({})

    def environment(self, env: Any = _NOT_GIVEN, **settings: Any) -> Self:
        """The env, and its `env_config`."""
        return self._set("environment", settings if env is _NOT_GIVEN else {"env": env, **settings})

    def env_runners(self, **settings: Any) -> Self:
        """How many processes and envs sample."""
        return self._set("env_runners", settings)

    def fault_tolerance(self, **settings: Any) -> Self:
        """When a failed runner is replaced, and when the run gives up."""
        return self._set("fault_tolerance", settings)

    def training(self, **settings: Any) -> Self:
        """The algorithm's hyperparameters."""
        return self._set("training", settings)

    def rl_module(self, **settings: Any) -> Self:
        """The network, through `model_config`."""
        return self._set("rl_module", settings)

    def connectors(self, **settings: Any) -> Self:
        """Lists of connectors for `joint`, `env_to_module`, `module_to_env` and `learner`."""
        return self._set("connectors", settings)

    def learners(self, **settings: Any) -> Self:
        """What computes the updates."""
        return self._set("learners", settings)

    def multi_agent(self, **settings: Any) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""
        return self._set("multi_agent", settings, replace=True)

    def offline_data(self, **settings: Any) -> Self:
        """The dataset of an offline algorithm, as `input_`."""
        return self._set("offline_data", settings)

    def evaluation(self, **settings: Any) -> Self:
        """When to evaluate, and for how long."""
        return self._set("evaluation", settings)

    def checkpointing(self, **settings: Any) -> Self:
        """What `fit` saves as it goes."""
        return self._set("checkpointing", settings)

    def reporting(self, **settings: Any) -> Self:
        """What a result covers."""
        return self._set("reporting", settings)

    def callbacks(self, callbacks_class: Any = _NOT_GIVEN, **hooks: Any) -> Self:
        """A `rondo.Callback` subclass, or functions under their hooks' names."""
        for hook in hooks:
            if hook not in HOOK_ARGUMENTS:
                advice = advice_on("hook", hook) or suggest(hook, HOOK_ARGUMENTS)
                raise ConfigError(f"Unknown hook {hook!r}. {advice}")
        settings = {f"callbacks_{hook}": function for hook, function in hooks.items()}
        if callbacks_class is not _NOT_GIVEN:
            settings["callbacks_class"] = callbacks_class or []
        return self._set("callbacks", settings)

    def debugging(self, **settings: Any) -> Self:
        """The seed."""
        return self._set("debugging", settings)

    def build(self, env: Any = None, **rllibs: Any) -> "Algorithm":
        """Check the settings together, make the envs, and return an algorithm ready to train."""
        given = [name for name, value in rllibs.items() if value is not None]
        for name in set(given) - {"use_copy"}:  # It always builds from a copy.
            raise ConfigError(f"build takes no {name!r}. {advice_on('setting', name)}".strip())
        config = self if env is None else self.copy().environment(env)
        return cast("Algorithm", registry.load(registry.TRAINER)(config))

    build_algo = build

    @staticmethod
    def overrides(**settings: Any) -> dict[str, Any]:
        """As in RLlib: the dict that `evaluation_config` and `PolicySpec(config=)` take."""
        return settings

    def to_dict(self) -> dict[str, Any]:
        """Every setting's value in force, flat."""
        return {"algorithm": self.algorithm, **copied(_as_dict(self.settings))}

    def to_yaml(self) -> str:
        return settings_as_yaml(self.to_dict())

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "AlgorithmConfig":
        """A config from flat settings. `algorithm` chooses its class, which is PPO's by default."""
        values = changed({}, values)
        if cls is AlgorithmConfig:
            return cast(
                Self, registry.algorithm_config_class(values.get("algorithm", "PPO"))
            ).from_dict(values)
        return cls().update_from_dict(values)

    @classmethod
    def from_yaml(
        cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
    ) -> "AlgorithmConfig":
        return SettingsFile(Path(path)).config(cls.from_dict, overrides or {})

    @classmethod
    def from_checkpoint(
        cls,
        path: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        *,
        trusted: bool = False,
    ) -> "AlgorithmConfig":
        """The config of a saved run, to change and build; then call `algo.restore(path)`."""
        from rondo.checkpoint.configs import read_config
        from rondo.checkpoint.locating import open_checkpoint

        return read_config(open_checkpoint(path, thorough=False), overrides, trusted, cls)

    def update_from_dict(self, changes: Mapping[str, Any]) -> Self:
        """Change settings. A dotted key sets one entry, and a dict is merged one level deep."""
        changes, sources = self._translated(changes, overriding=True)
        values = changed(self._given, changes)
        algorithm = values.pop("algorithm", self.algorithm)
        is_own = isinstance(algorithm, str) and algorithm == self.algorithm
        if not is_own and registry.algorithm_config_class(algorithm).algorithm != self.algorithm:
            raise ConfigError(
                f"A {self.algorithm} config cannot become {algorithm}'s. "
                "AlgorithmConfig.from_dict makes a config of any algorithm."
            )
        for name in changes:
            if changes[name] is UNSET:
                self._section_of(name.partition(".")[0])
        return self._adopt(values, sources)

    def copy(self, copy_frozen: bool | None = None, *, frozen: bool = False) -> Self:
        duplicate = copy.copy(self)
        duplicate._frozen = frozen or bool(copy_frozen)
        return duplicate

    @property
    def settings(self) -> Settings:
        """The validated settings, as the engine reads them."""
        return self._settings

    def learner_type(self) -> Any:
        """The class of this config's learners."""
        chosen = self._settings.learner_class or self.default_learner
        if not (isinstance(chosen, type) and issubclass(chosen, self.default_learner)):
            name = self.default_learner.__name__
            raise ConfigError(f"learner_class must be a subclass of rondo.algorithms.{name}.")
        return chosen

    def is_for_policy(self, name: str) -> bool:
        own = self._section_of(name) in _POLICY_SECTIONS and name not in ("joint", "num_learners")
        return own or name in _INHERITED

    def for_one_policy(self, quietly: bool = False) -> Self:
        """A frozen copy with only the settings that a `PolicySpec` can supply."""
        own = {name: value for name, value in self._given.items() if self.is_for_policy(name)}
        if not quietly and (dropped := [name for name in self._given if name not in own]):
            logger.warning(
                "PolicySpec(config=) supplies training, model, connector and exploration settings. "
                "The run's own config decides %s.",
                ", ".join(dropped),
            )
        return type(self)()._adopt(own).copy(frozen=True)

    def policy_settings(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.to_dict().items()
            if name == "algorithm"
            or (name in self._given if name in _INHERITED else self.is_for_policy(name))
        }

    def fixed_settings(self) -> dict[str, Any]:
        """Those that shape what a policy learns, and so cannot change once it exists."""
        fixed = {name for name, notes in self._notes().items() if notes["fixed"]}
        values = {k: v for k, v in self.to_dict().items() if k in fixed or k == "algorithm"}
        del values["model_config"]["max_seq_len"]  # It shapes only the batches.
        return values

    def team_settings(self) -> dict[str, Any]:
        """Policies that agree on these can share a learner, whatever their networks."""
        fixed = self.fixed_settings().keys() - {"algorithm"}
        return {k: v for k, v in self.policy_settings().items() if k not in fixed}

    def as_seen_by(self, spec: PolicySpec) -> "AlgorithmConfig":
        """This run's config with one policy's own settings in place."""
        if spec.config is None:
            return self
        if isinstance(spec.config, AlgorithmConfig):
            shared = {
                name: value
                for name, value in self._given.items()
                if name in _INHERITED or not self.is_for_policy(name)
            }
            # The run's algorithm may have settings that the policy's lacks.
            known = spec.config.sections()
            shared = {name: value for name, value in shared.items() if name in known}
            return type(spec.config)()._adopt({**shared, **spec.config._given})
        for key in spec.config:
            if not self.is_for_policy(str(key).partition(".")[0]):
                raise ConfigError(f"{key!r} is a setting of the whole run, not of one policy.")
        return self.copy().update_from_dict(spec.config)

    def given(self) -> dict[str, Any]:
        """The settings that were set, as opposed to those left at their defaults."""
        return dict(self._given)

    @classmethod
    def _notes(cls) -> dict[str, Any]:
        fields = cls.settings_class.model_fields
        return {field.alias or name: field.json_schema_extra for name, field in fields.items()}

    @classmethod
    def sections(cls) -> dict[str, str]:
        """The builder method of each setting."""
        return {name: notes["section"] for name, notes in cls._notes().items()}

    def _section_of(self, name: str) -> str:
        sections = self.sections()
        if (section := sections.get(ALIASES.get(name, name))) is not None:
            return section
        if name in ModelSettings.model_fields:
            raise ConfigError(f"{name!r} is a key of model_config: set 'model_config.{name}'.")
        advice = self._rllibs_advice(name) or suggest(name, sections)
        raise ConfigError(f"Unknown {self.algorithm} setting {name!r}. {advice}")

    def _set(self, section: str, settings: dict[str, Any], *, replace: bool = False) -> Self:
        for name in [name for name in settings if not is_rllibs("setting", name)]:
            home = self._section_of(name)
            if section not in (home, self._notes()[name]["also_in"]):
                raise ConfigError(f"{name!r} belongs in .{home}(), not in .{section}().")
        own, sources = self._translated(settings, overriding=False)
        kept = {k: v for k, v in self._given.items() if not (replace and k in own)}
        return self._adopt(changed(kept, own), sources)

    def _translated(
        self, changes: Mapping[str, Any], overriding: bool
    ) -> tuple[Mapping[str, Any], dict[str, str]]:
        """Settings that RLlib keeps apart can be one here, and the later must not undo the earlier
        unnoticed. A flat change by Rondo's own name is meant to."""
        if not isinstance(changes, Mapping):
            return changes, {}
        settings, sources = rllib_names.with_sources(changes)
        for name, key in sources.items():
            earlier, value = self._sources.get(name, name), settings[name]
            clashes = is_converted(key) or (is_converted(earlier) and not overriding)
            wins = key in (earlier, f"{name}_schedule")
            # A saved config spells out every default, and those say nothing.
            harmless: list[Any] = [value, [], "auto"]
            before = self._given.get(name, value)
            if clashes and not wins and not any(same(before, one) for one in harmless):
                advice = advice_on("setting", key if is_converted(key) else earlier)
                raise ConfigError(
                    f"{key} would undo {earlier}: both set {name}. Give just one, with all that "
                    f"you mean. {advice}"
                )
        return settings, sources

    def _adopt(self, given: dict[str, Any], sources: Mapping[str, str] | None = None) -> Self:
        if self._frozen:
            raise ConfigError(
                "A built algorithm's config is frozen. Change the run with algo.reconfigure, "
                "or start another from algo.config.copy()."
            )
        for name in given:
            self._section_of(name)
        for key, description in find_unsaved(given):
            raise ConfigError(
                f"{key} was {description}. "
                f"Give it again: overrides={{{key!r}: ...}}, or --set {key}=package.module:name."
            )
        try:
            settings = self.settings_class(**self.settings_class.with_defaults(given))
        except ValidationError as error:
            raise ConfigError(
                " ".join(_explain(self.settings_class, problem) for problem in error.errors())
            ) from None
        if settings.policies is not None:
            given = {**given, "policies": settings.policies}  # A list of ids must merge as a dict.
        self._settings: Settings = settings
        self._given: dict[str, Any] = given
        self._sources = {**self._sources, **(sources or {})}
        return self

    def __getattr__(self, name: str) -> Any:
        if stand_in := rllib_names.method("config method", name):
            return partial(stand_in, self)
        values = {} if name.startswith("_") else _as_dict(self._settings)
        if ALIASES.get(name, name) not in values:
            if not name.startswith("_") and (advice := self._rllibs_advice(name)):
                raise rllib_names.RLlibAttributeError(advice)
            known = [*values, *(entry for entry in dir(type(self)) if not entry.startswith("_"))]
            raise AttributeError(f"There is no setting {name!r}. {suggest(name, known)}")
        return copied(values[ALIASES.get(name, name)], read_only=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            section = "" if is_rllibs("setting", name) else self._section_of(name)
            self._set(section, {name: value}, replace=True)

    def _rllibs_advice(self, name: str) -> str:
        return advice_on("setting", name) or advice_on("setting", f"{self.algorithm}:{name}")

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            self._section_of(str(name))  # It raises, with what to write.
        return self.__getattr__(name)

    __setitem__ = __setattr__
    __iter__ = None  # Or Python would iterate through __getitem__.

    def __contains__(self, name: str) -> bool:
        return ALIASES.get(name, name) in self.sections()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AlgorithmConfig):
            return NotImplemented
        return self is other or same(self.to_dict(), other.to_dict())

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given.items())
        return f"{type(self).__name__}({given})"


def _as_dict(settings: BaseModel) -> dict[str, Any]:
    fields = type(settings).model_fields
    return {
        fields[name].alias or name: _as_dict(value) if isinstance(value, BaseModel) else value
        for name, value in settings
    }


def _explain(declared: type[BaseModel], problem: Any) -> str:
    key, value = ".".join(map(str, problem["loc"])), problem["input"]
    if problem["type"] == "extra_forbidden":
        outer, *_, inner = problem["loc"]
        (group,) = [f for name, f in declared.model_fields.items() if (f.alias or name) == outer]
        advice = advice_on("inner key", f"{outer}.{inner}")
        return f"Unknown key {key!r}. {advice or suggest(inner, type(group.default).model_fields)}"
    is_grid = isinstance(value, dict) and "grid_search" in value
    if is_grid or type(value).__module__.startswith("ray.tune.search"):
        return f"{key} cannot be a search space. {rllib_names.SEARCH[1]}."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if problem["type"] == "model_type":
        reason = "it must be a dict"
    return f"{key} cannot be {reprlib.repr(value)}: {reason}.{advice_on_value(key, value)}"
