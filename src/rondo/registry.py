"""The registries of envs and algorithms, and importing code by its 'module:name' path."""

import gc
import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import reduce
from types import ModuleType
from typing import Any, TypeVar

from rondo.errors import ConfigError, IncompatibleError, describe, logger, suggest

T = TypeVar("T")
ALGORITHMS = {
    "A2C": "rondo.algorithms.a2c:A2CConfig",
    "A3C": "rondo.algorithms.a3c:A3CConfig",
    "APPO": "rondo.algorithms.appo:APPOConfig",
    "BC": "rondo.algorithms.bc:BCConfig",
    "CQL": "rondo.algorithms.cql:CQLConfig",
    "DQN": "rondo.algorithms.dqn:DQNConfig",
    "IMPALA": "rondo.algorithms.impala:IMPALAConfig",
    "IQL": "rondo.algorithms.iql:IQLConfig",
    "MADDPG": "rondo.algorithms.maddpg:MADDPGConfig",
    "MAPPO": "rondo.algorithms.mappo:MAPPOConfig",
    "MARWIL": "rondo.algorithms.marwil:MARWILConfig",
    "PPO": "rondo.algorithms.ppo:PPOConfig",
    "QMIX": "rondo.algorithms.qmix:QMIXConfig",
    "SAC": "rondo.algorithms.sac:SACConfig",
    "TD3": "rondo.algorithms.td3:TD3Config",
    "TQC": "rondo.algorithms.tqc:TQCConfig",
}
RLLIBS_ALGORITHMS = tuple(ALGORITHMS)  # Each has a class of its name, as in RLlib.
CONNECTORS = "rondo.connectors"
EXPORTER = "rondo.interop.onnx:export_onnx"
EXTERNAL_ENV = "rondo.envs.external.env:ExternalEnv"
POLICY_LOADER = "rondo.policy.saving:load_policy"
POLICY_SAVER = "rondo.policy.saving:save_policy"
TRAINER = "rondo.training.algorithm:Algorithm"
_ALGORITHM_PARTS = {
    "settings_class": "rondo.config.settings:Settings",
    "default_learner": "rondo.learning:Learner",
}
# Modules that saved configs may name, and where their classes are now.
_MOVED = {"rondo.connectors.recent": "rondo.connectors.history"}

_importable: ContextVar[Collection[str] | None] = ContextVar("importable", default=None)
registered_envs: dict[str, Callable[..., Any]] = {}
registered_algorithms: dict[str, Any] = {}


def register_env(name: str, factory: Callable[..., Any]) -> None:
    """Let `name` stand for `factory`, which gets the `env_config` dict and returns an env."""
    if not isinstance(name, str) or not callable(factory):
        raise ConfigError(
            "register_env takes a name and a factory, as in "
            "register_env('maze', lambda config: Maze(**config))."
        )
    registered_envs[name] = factory


def _load_builtin(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)


def register_algorithm(config_class: T) -> T:
    """Make an algorithm known by its name to YAML files, `--algorithm`, `PolicySpec` and
    checkpoints.

    Args:
        config_class: a subclass of `AlgorithmConfig` that sets `algorithm` (the name),
            `settings_class` and `default_learner`.

    Returns:
        `config_class`, so that this can be a class decorator.

    Raises:
        ConfigError: it is no such class, or a built-in algorithm has its name.
    """
    cls: Any = config_class
    if not (isinstance(cls, type) and issubclass(cls, _load_builtin("rondo:AlgorithmConfig"))):
        raise ConfigError(f"register_algorithm takes a subclass of AlgorithmConfig, not {cls!r}.")
    for attribute in "algorithm", "settings_class", "default_learner":
        if not hasattr(cls, attribute):
            raise ConfigError(f"{cls.__name__} must set the class attribute `{attribute}`.")
    for attribute, path in _ALGORITHM_PARTS.items():
        part = getattr(cls, attribute)
        if not (isinstance(part, type) and issubclass(part, _load_builtin(path))):
            raise ConfigError(
                f"{cls.__name__}.{attribute} must be a subclass of {path.replace(':', '.')}, not "
                f"{part!r}."
            )
    name = getattr(cls, "algorithm")  # noqa: B009
    if not isinstance(name, str) or not name or ":" in name:
        raise ConfigError(f"{cls.__name__}.algorithm must be a name such as 'MyPPO', not {name!r}.")
    if name.lower() in map(str.lower, ALGORITHMS):
        raise ConfigError(
            f"{cls.__name__}.algorithm is {name!r}, a built-in's name. Give it one of its own."
        )
    registered_algorithms[name] = cls
    return config_class


def note_algorithm(config_class: Any) -> None:
    """Register the algorithm of a config that a run uses, so that the run's checkpoints open."""
    if (path := ALGORITHMS.get(config_class.algorithm)) is None:
        register_algorithm(config_class)
        return
    builtin = _load_builtin(path)
    if any(getattr(config_class, part) is not getattr(builtin, part) for part in _ALGORITHM_PARTS):
        logger.warning(
            "%s has a learner or settings of its own, but its checkpoints will open as plain %s. "
            "Give it a name of its own, as the class attribute `algorithm`.",
            config_class.__name__,
            config_class.algorithm,
        )


def algorithm_config_class(name: object) -> Any:
    """The config class of an algorithm's name, or of a user's 'package.module:ConfigClass'."""
    known = {**registered_algorithms, **ALGORITHMS}
    for other, found in known.items():
        if str(name).lower() == other.lower():
            return load(found) if isinstance(found, str) else found
    if isinstance(name, str) and ":" in name:
        found = load(name)
        return found if name_of(found) in ALGORITHMS.values() else register_algorithm(found)
    raise ConfigError(
        f"Unknown algorithm {name!r}. {suggest(name, known)} An algorithm of your own is "
        "'package.module:ConfigClass', or the name of one given to rondo.register_algorithm."
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """A block in which Python's garbage collector is off.

    Loading torch and Numba makes many objects and little garbage, and the collector would spend a
    quarter of the start-up searching them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_module(name: str) -> ModuleType:
    """Import a module, with the garbage collector paused if it is one of Rondo's."""
    with collector_paused() if name.startswith("rondo.") else nullcontext():
        return importlib.import_module(name)


def load(path: str) -> Any:
    """Import what `"package.module:name"` names."""
    module_name, _, name = path.partition(":")
    if not module_name or not name:
        raise ConfigError(f"{path!r} names no code. Write it as 'package.module:name'.")
    allowed = _importable.get()
    if allowed is not None and path not in allowed and not is_public(path):
        raise IncompatibleError(
            f"A checkpoint may import {path} only with trusted=True (--trusted)."
        )
    try:
        module = import_module(_MOVED.get(module_name, module_name))
    except Exception as error:
        raise ConfigError(
            f"Cannot import {module_name!r} for {path!r} ({describe(error)}). "
            "Install it, or put its folder on PYTHONPATH."
        ) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [entry for entry in dir(module) if callable(getattr(module, entry, None))]
        raise ConfigError(f"{module_name} has no {name!r}. {suggest(name, public)}") from None


def is_public(path: str) -> bool:
    """Whether a 'module:name' path names part of Rondo's public API."""
    module, _, name = path.partition(":")
    if path in (TRAINER, *ALGORITHMS.values()):
        return True
    return module in ("rondo", CONNECTORS) and name in importlib.import_module(module).__all__


def find_imported(path: str) -> object:
    """What `path` names, if it is loaded already. This runs no code, not even a `__getattr__`."""
    module_name, _, name = path.partition(":")
    found: object = sys.modules.get(module_name)
    for part in name.split("."):
        found = (
            getattr(found, "__dict__", {}).get(part)
            if isinstance(found, ModuleType | type)
            else None
        )
    return found


@contextmanager
def only_importing(paths: Collection[str]) -> Iterator[None]:
    """A block in which `load` refuses all but these paths and Rondo's public API."""
    token = _importable.set(paths)
    try:
        yield
    finally:
        _importable.reset(token)


def name_of(code: object) -> str | None:
    """The path by which `load` finds `code` again. Lambdas and local classes have none."""
    module_name, name = getattr(code, "__module__", None), getattr(code, "__qualname__", None)
    if not isinstance(module_name, str) or not isinstance(name, str):
        return None
    return f"{module_name}:{name}" if find_imported(f"{module_name}:{name}") is code else None
