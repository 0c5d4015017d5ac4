"""`AlgorithmConfig`: a builder, a flat dict and a YAML file over one declaration of settings."""

import copy
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from pydantic import BaseModel

from rondo import foreign_names, registry
from rondo.callbacks import HOOK_ARGUMENTS
from rondo.config import per_policy
from rondo.config.diff import UNSET, changed, copied, same
from rondo.config.fields import checked, notes_of
from rondo.config.files import SettingsFile, settings_as_yaml
from rondo.config.policy_spec import as_policies
from rondo.config.settings import Settings
from rondo.config.validation import foreign_advice, translated, unknown_setting, validated
from rondo.errors import ConfigError, Problem, about_key, suggest
from rondo.foreign_names import advice_on, canonical

if TYPE_CHECKING:
    from rondo.training.algorithm import Algorithm

_NOT_GIVEN: Any = object()
# Functions of `per_policy` that can be called as methods too, though editors do not offer them.
_PER_POLICY = (
    "as_seen_by", "fixed_settings", "for_one_policy", "is_for_policy", "policy_settings",
    "team_settings",
)  # fmt: skip


class AlgorithmConfig:
    """The settings of a run. Use an algorithm's subclass, such as `PPOConfig`.

    Builder methods change the config and return it; a call that is refused changes nothing.
    Settings read as attributes. A config for an algorithm of your own is a subclass that sets
    `algorithm` (its name), `settings_class` and `default_learner`.
    """

    algorithm: ClassVar[str]
    settings_class: ClassVar[type[Settings]]
    default_learner: ClassVar[type[Any]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if hasattr(cls, "settings_class"):
            foreign_names.declared_settings.update(notes_of(cls.settings_class))

    def __init__(self) -> None:
        if type(self) is AlgorithmConfig:
            raise ConfigError("Start from an algorithm's config, such as PPOConfig().")
        for name in "algorithm", "settings_class":
            if not hasattr(type(self), name):
                raise ConfigError(f"{type(self).__name__} must set the class attribute {name}.")
        foreign_names.refuse_overrides("config override", type(self))
        self._frozen = False
        self._sources: dict[str, str] = {}  # By setting, the key that last set it, maybe RLlib's.
        # Changes that an RLlib setting made inside policies, to redo if `policies` is replaced.
        self._inside_policies: dict[str, Any] = {}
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
        """Set the network: `model_config`, or an encoder, module or critic of your own."""
        return self._set("rl_module", settings)

    def connectors(self, **settings: Any) -> Self:
        """Lists of connectors for `joint`, `env_to_module`, `module_to_env` and `learner`."""
        return self._set("connectors", settings)

    def learners(self, **settings: Any) -> Self:
        """Set the learner's class, its device, and the number of learner processes."""
        return self._set("learners", settings)

    def multi_agent(self, **settings: Any) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""
        return self._set("multi_agent", settings, replace=True)

    def offline_data(self, **settings: Any) -> Self:
        """The logged experience that an offline algorithm learns from."""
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
        if unknown := [hook for hook in hooks if hook not in HOOK_ARGUMENTS]:
            raise ConfigError.of(
                Problem(
                    (f"callbacks_{hook}",),
                    f"Unknown hook {hook!r}. "
                    + (advice_on("hook", hook) or suggest(hook, HOOK_ARGUMENTS)),
                )
                for hook in unknown
            )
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
        if unknown := [name for name in given if name != "use_copy"]:  # It always uses a copy.
            raise ConfigError.of(
                Problem((), f"build takes no {name!r}. {advice_on('setting', name)}".strip())
                for name in unknown
            )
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
        """Every setting's value in force, as the text of a config file."""
        return settings_as_yaml(self.to_dict())

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """A config from flat settings. `algorithm` chooses its class, which is PPO's by default."""
        if cls is AlgorithmConfig:
            name = values.get("algorithm", "PPO") if isinstance(values, Mapping) else "PPO"
            with about_key("algorithm"):
                chosen: type[Self] = registry.algorithm_config_class(
                    "PPO" if name is UNSET else name
                )
            return chosen.from_dict(values)
        return cls().update_from_dict(changed({}, values))

    @classmethod
    def from_yaml(
        cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
    ) -> "AlgorithmConfig":
        """A config from a YAML or JSON file, with `overrides` applied on top."""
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
        from rondo.checkpoint.configs import read_config  # A new run's config needs neither.
        from rondo.checkpoint.locating import open_checkpoint

        return read_config(open_checkpoint(path, thorough=False), overrides, trusted, cls.from_dict)

    def update_from_dict(self, changes: Mapping[str, Any]) -> Self:
        """Change settings. A dotted key sets one entry, and a dict is merged one level deep."""
        if not isinstance(changes, Mapping):
            changed({}, changes)  # It raises, with advice.
        algorithm = changes.get("algorithm", UNSET)
        with about_key("algorithm"):
            is_same = algorithm is UNSET or same(algorithm, self.algorithm)
            if (
                not is_same
                and registry.algorithm_config_class(algorithm).algorithm != self.algorithm
            ):
                raise ConfigError(
                    f"A {self.algorithm} config cannot become {algorithm}'s. "
                    "AlgorithmConfig.from_dict makes a config of any algorithm."
                )
        return self._change({k: v for k, v in changes.items() if k != "algorithm"}, overriding=True)

    def copy(self, copy_frozen: bool | None = None, *, frozen: bool = False) -> Self:
        """An independent copy, which can be changed unless `frozen` (RLlib's `copy_frozen`)."""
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
            if self.default_learner.__module__.startswith("rondo.algorithms."):
                name = f"rondo.algorithms.{name}"
            raise ConfigError(f"learner_class must be a subclass of {name}.", key=["learner_class"])
        return chosen

    def given(self) -> dict[str, Any]:
        """The settings that were set, as opposed to those left at their defaults."""
        return dict(self._given)

    @classmethod
    def sections(cls) -> dict[str, str]:
        """The builder method of each setting."""
        return {name: notes["section"] for name, notes in notes_of(cls.settings_class).items()}

    def _section_of(self, name: str) -> str:
        declared = notes_of(self.settings_class)
        if (notes := declared.get(canonical(name, declared))) is None:
            raise ConfigError.of([unknown_setting(self.algorithm, declared, name)])
        return str(notes["section"])

    def _set(self, section: str, settings: dict[str, Any], *, replace: bool = False) -> Self:
        declared = notes_of(self.settings_class)
        misplaced = [
            Problem((name,), f"{name!r} belongs in .{notes['section']}(), not in .{section}().")
            for name in settings
            if (notes := declared.get(name)) and section not in (notes["section"], notes["also_in"])
        ]
        return self._change(settings, replace=replace, problems=misplaced)

    def _change(
        self,
        changes: Mapping[str, Any],
        *,
        overriding: bool = False,
        replace: bool = False,
        problems: Iterable[Problem] = (),
    ) -> Self:
        """Apply changes, or raise every mistake in them at once, after the `problems` so far."""
        declared = notes_of(self.settings_class)
        settings, sources, refusals = translated(
            changes, declared, self._given, self._sources, overriding
        )
        problems = [*problems, *refusals.values()]
        known = {}
        for key, value in settings.items():
            if (name := str(key).partition(".")[0]) in declared:
                known[key] = value
            else:
                problems.append(unknown_setting(self.algorithm, declared, name))
        kept = {k: v for k, v in self._given.items() if not (replace and k in known)}
        inside = {
            key: known.pop(key)
            for key in list(known)
            if str(key).startswith("policies.") and foreign_names.is_converted(sources[key])
        }
        again = self._inside_policies if replace and "policies" in known else {}
        given = changed(kept, known)
        sources = self._sources | sources
        if inside or again:
            given = self._with_changes_inside(given, inside or again, "policies" in sources)
        self._adopt(given, problems)
        self._sources = sources
        self._inside_policies = inside or self._inside_policies
        return self

    @staticmethod
    def _with_changes_inside(
        given: dict[str, Any], changes: Mapping[str, Any], is_listed: bool
    ) -> dict[str, Any]:
        """`given`, with changes inside its policies. If the user listed those, none is added."""
        if given.get("policies") is None:
            return changed(given, changes)
        policies = checked("policies", given["policies"], as_policies)
        for key in changes:
            if is_listed and (policy_id := key.split(".")[1]) not in policies:
                raise ConfigError(
                    f"rl_module_spec names {policy_id!r}, which is not one of the policies. "
                    + suggest(policy_id, policies)
                )
        return changed({**given, "policies": policies}, changes)

    def _adopt(self, given: dict[str, Any], problems: Iterable[Problem] = ()) -> Self:
        """Validate `given`, and make it this config's settings."""
        if self._frozen:
            raise ConfigError(
                "A built algorithm's config is frozen. Change the run with algo.reconfigure, "
                "or start another from algo.config.copy()."
            )
        settings = validated(self.settings_class, given, problems)
        if settings.policies is not None:
            given = {**given, "policies": settings.policies}  # A list of ids must merge as a dict.
        self._settings: Settings = settings
        self._given: dict[str, Any] = given
        return self

    # The typed builders hide this from type checkers. It stays for configs that have none.
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"There is no setting {name!r}.")
        if name in self:
            values = _as_dict(self._settings)
            return copied(values[canonical(name, values)], read_only=True)
        if name in _PER_POLICY:
            return partial(getattr(per_policy, name), self)
        if stand_in := foreign_names.method("config method", name):
            return partial(stand_in, self)
        if advice := foreign_advice(self.algorithm, name):
            raise foreign_names.ForeignAttributeError(advice)
        known = [entry for entry in dir(self) if not entry.startswith("_")]
        raise AttributeError(f"There is no setting {name!r}. {suggest(name, known)}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self._change({name: value}, replace=True)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *notes_of(self.settings_class)]

    def __getitem__(self, name: str) -> Any:
        self._section_of(str(name))  # An unknown name raises, with what to write.
        return self.__getattr__(name)

    __setitem__ = __setattr__
    __iter__ = None  # Or Python would iterate through __getitem__.

    def __contains__(self, name: str) -> bool:
        declared = notes_of(self.settings_class)
        return canonical(name, declared) in declared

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
