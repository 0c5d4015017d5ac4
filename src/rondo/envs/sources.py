"""From the `env` setting to envs. An `EnvSource` can be sent to another process."""

import copy
import dataclasses
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import find_highest_version, parse_env_id

from rondo import registry
from rondo.config.diff import copied
from rondo.envs.arguments import dict_parameter, keywords_at, keywords_of, spare_parameter
from rondo.envs.atari import spare_reloads
from rondo.envs.external.env import ExternalEnv
from rondo.envs.registrations import Registrations
from rondo.errors import ConfigError, EnvError, RondoError, describe_with_place, logger, suggest

# Id prefix: the module whose import registers the family, and the package that has it.
_FAMILIES = {"mpe/": ("mpe2", "mpe2"), "ALE/": ("ale_py", "ale-py")}
_INSTALL = "pip install '.[envs]' in a clone of Rondo"
_IN_THE_EXTRA = re.compile("ale_py|box2d|imageio|magent2|mpe2|mujoco|pygame", re.IGNORECASE)
_MISSING_DEPENDENCY = (ImportError, gymnasium.error.DependencyNotInstalled)


class EnvContext(dict[Any, Any]):
    """A copy of `env_config` whose attributes say which env this is, as in RLlib.

    worker_index: 0 in the main process, and from 1 in runner processes.
    vector_index: the env's place among those of its runner.
    num_workers: the number of runner processes.
    recreated_worker: whether its runner replaces one that failed.
    remote: always False, since an env lives in its runner's process.
    """

    def __init__(
        self,
        env_config: Any = (),
        worker_index: int = 0,
        vector_index: int = 0,
        remote: bool = False,
        num_workers: int = 0,
        recreated_worker: bool = False,
        **entries: Any,
    ) -> None:
        super().__init__(env_config, **entries)
        self.worker_index, self.vector_index = worker_index, vector_index
        self.remote, self.num_workers, self.recreated_worker = remote, num_workers, recreated_worker

    def copy_with_overrides(self, env_config: Any = None, **attributes: Any) -> "EnvContext":
        """A deep copy, with other entries or other values for some attributes."""
        changes = {name: value for name, value in attributes.items() if value is not None}
        entries = copied(dict(self if env_config is None else env_config))
        return EnvContext(entries, **(vars(self) | changes))

    def set_defaults(self, defaults: Mapping[Any, Any]) -> None:
        """Add the entries of `defaults` that it lacks."""
        for key, value in defaults.items():
            self.setdefault(key, value)


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """A named factory of envs, and how it takes `env_config`."""

    name: str
    factory: Callable[..., Any]
    takes_dict: bool | None = False  # None if its signature and the keys decide.
    arguments: tuple[str, ...] = ()  # The keywords that it is known to take, for suggestions.
    registrations: Registrations = dataclasses.field(default_factory=Registrations, compare=False)

    def make(
        self,
        env_config: Mapping[Any, Any],
        worker_index: int,
        vector_index: int,
        num_workers: int = 0,
        recreated_worker: bool = False,
    ) -> Any:
        """One env. An exception in the factory becomes a `RondoError` that says where it arose."""
        self.registrations.install()
        context = EnvContext(copied(dict(env_config)), worker_index, vector_index)
        context.num_workers, context.recreated_worker = num_workers, recreated_worker
        taker = dict_parameter(self.factory, context) if self.takes_dict is None else None
        try:
            env = self.factory(context) if self.takes_dict or taker else self._by_keyword(context)
            return spare_reloads(env)
        except RondoError:
            raise
        except Exception as error:
            raise self._explain(error, env_config, taker) from error

    def _by_keyword(self, context: EnvContext) -> Any:
        spare = spare_parameter(self.factory, context) if self.takes_dict is None else None
        unnamed = context.keys() - set(self.arguments)
        try:
            env = self.factory(**context)
        except (TypeError, AttributeError) as error:
            # As in `def __init__(self, cfg=None, **kwargs)` that cannot do without `cfg`.
            if spare and re.search("NoneType|unexpected keyword|exactly one arg", str(error)):
                return self.factory(context)
            raise
        if spare and unnamed and context.vector_index == 0 and context.worker_index <= 1:
            logger.warning(
                "%s got env_config as keywords, and nothing for `%s`. If that parameter is meant "
                "to take the dict, call it `config`.",
                self.name,
                spare,
            )
        return env

    def _explain(
        self, error: Exception, env_config: Mapping[Any, Any], taker: str | None
    ) -> RondoError:
        if isinstance(error, _MISSING_DEPENDENCY) or isinstance(error.__cause__, ImportError):
            return _not_installed(self.name, error)
        cause = describe_with_place(error)
        if isinstance(error, gymnasium.error.UnregisteredEnv):
            return ConfigError(
                f"Making {self.name} raised {cause}. If a package registers that id, import the "
                "package, or give gymnasium.make the id as 'package:Id'."
            )
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if isinstance(error, TypeError) and unknown and unknown[1] in env_config:
            known = keywords_at(error) if taker else self.arguments or keywords_at(error)
            key = unknown[1]
            message = f"{self.name} takes no argument {key!r} (from env_config.{key}). "
            message += suggest(key, known)
            if self.takes_dict is None and not taker:
                message += " To get env_config as one dict, call the first parameter `config`."
            return ConfigError(message)
        if taker not in (None, "config", "env_config"):
            cause += f". Its parameter `{taker}` got the whole dict, which has no such key"
        if env_config or isinstance(error, TypeError | KeyError):
            return ConfigError(
                f"{self.name} cannot be made with env_config={dict(env_config)!r}: {cause}"
            )
        return EnvError(f"Making {self.name} raised {cause}")


def resolve(env: Any) -> EnvSource:
    """The source that an `env` setting stands for: a class, a factory, a name, an id or a path."""
    if env is None:
        raise ConfigError("No env is set. Name one, as in config.environment('CartPole-v1').")
    if isinstance(env, ExternalEnv):
        return EnvSource(type(env).__name__, env.copy)
    if callable(env):
        return EnvSource(getattr(env, "__name__", None) or repr(env), env, None, keywords_of(env))
    if creator := registry.registered_envs.get(env) or _registered_with_tune(env):
        return EnvSource(env, creator, takes_dict=True)
    if ":" in env:
        return _from_path(env)
    if source := _from_id(env):
        return source
    raise ConfigError(f"Unknown env id {env!r}. {_advice_on_id(env)}")


def _registered_with_tune(name: str) -> Any:
    """The creator registered with Ray Tune, if any. There is none unless Tune has been imported."""
    tune = sys.modules.get("ray.tune.registry")
    if tune is None or not tune._global_registry.contains(tune.ENV_CREATOR, name):
        return None
    return tune._global_registry.get(tune.ENV_CREATOR, name)


def _advice_on_id(env_id: str) -> str:
    nearest = suggest(env_id, [*registry.registered_envs, *gymnasium.registry, *_zoo_ids()])
    package = re.split(r"[-/]", env_id)[0].lower()
    if package.isidentifier() and package not in sys.modules and importlib.util.find_spec(package):
        return f"If the package {package} registers it, write '{package}:{env_id}'. {nearest}"
    return (
        f"{nearest} If a package registers it, write 'package:{env_id}', which imports the package "
        "first. An env of your own is 'package.module:name', or a name given to rondo.register_env."
    ).lstrip()


def _zoo_ids() -> list[str]:
    return list({**pettingzoo.aec_registry, **pettingzoo.parallel_registry})


def _from_path(path: str) -> EnvSource:
    module, _, name = path.rpartition(":")
    try:
        factory = registry.load(path)
    except ConfigError as error:
        if error.__cause__ is not None:
            raise _not_imported(path, module, error) from error.__cause__
        # In Gymnasium's "module:Id", importing the module registers the id.
        if source := _from_id(name):
            return source
        if type(error) is ConfigError and module and re.search(r"[-/]", name):
            nearest = suggest(name, [*gymnasium.registry, *_zoo_ids()])
            raise ConfigError(f"{module} registers no env id {name!r}. {nearest}") from None
        raise
    if isinstance(factory, ExternalEnv):
        return EnvSource(path, factory.copy)
    if not callable(factory):
        raise ConfigError(f"{path!r} is not a class or a function of {module}.")
    return EnvSource(path, factory, None, keywords_of(factory))


def _not_imported(name: str, module: str, error: ConfigError) -> ConfigError:
    """Why `registry.load` failed: the module is missing, or lacks a package, or has a fault."""
    cause = error.__cause__
    if cause is None:
        return ConfigError(f"The entry point of {name} is wrong: {error}")
    is_absent = isinstance(cause, ModuleNotFoundError) and f"{module}.".startswith(f"{cause.name}.")
    if is_absent and not _IN_THE_EXTRA.search(str(cause)):
        return ConfigError(str(error))
    if isinstance(cause, ModuleNotFoundError | gymnasium.error.DependencyNotInstalled):
        return _not_installed(name, cause)
    place = (
        f"SyntaxError: {cause.msg} (at {cause.filename}:{cause.lineno})"
        if isinstance(cause, SyntaxError)
        else describe_with_place(cause)
    )
    return ConfigError(f"Cannot import {module!r} for {name!r}: it raised {place}")


def _from_id(env_id: str) -> EnvSource | None:
    for prefix, (module, package) in _FAMILIES.items():
        if env_id.lower().startswith(prefix.lower()):
            try:
                importlib.import_module(module)
            except ImportError as error:
                advice = f"{_INSTALL}, or pip install {package}"
                raise ConfigError(f"{env_id} needs {package}: {advice}") from error
    if gym_spec := gymnasium.registry.get(_with_latest_version(env_id)):
        gym_spec = copy.copy(gym_spec)
        gym_spec.entry_point = _loaded(env_id, gym_spec.entry_point)
        arguments = (*keywords_of(gym_spec.entry_point), "max_episode_steps")
        return EnvSource(env_id, partial(_make_gymnasium, gym_spec), arguments=arguments)
    zoo_id = re.sub(r"_v(\d+)$", r"-v\1", env_id)
    for kind, specs in ("parallel", pettingzoo.parallel_registry), ("aec", pettingzoo.aec_registry):
        if zoo_id in specs:
            entry_point = _loaded(env_id, specs[zoo_id].entry_point)
            zoo_spec = dataclasses.replace(specs[zoo_id], entry_point=entry_point)
            factory = partial(pettingzoo.make, kind, zoo_spec)
            return EnvSource(env_id, factory, arguments=keywords_of(entry_point))
    return None


def _make_gymnasium(spec: Any, /, **arguments: Any) -> Any:
    if spec.entry_point is None:
        return gymnasium.make_vec(spec, **arguments)
    return gymnasium.make(spec, **arguments)


def _with_latest_version(env_id: str) -> str:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        return env_id
    latest = find_highest_version(namespace, name)
    return f"{env_id}-v{latest}" if version is None and latest is not None else env_id


def _loaded(env_id: str, entry_point: Any) -> Any:
    """The entry point, imported: a runner process could not import one from `__main__` by name."""
    if not isinstance(entry_point, str):
        return entry_point
    try:
        return registry.load(entry_point)
    except ConfigError as error:
        raise _not_imported(env_id, entry_point.partition(":")[0], error) from error.__cause__


def _not_installed(name: str, cause: BaseException) -> ConfigError:
    message = f"{name} needs a package that is not installed: {describe_with_place(cause)}"
    if _IN_THE_EXTRA.search(str(cause)):
        message += f"\nRondo's envs extra has it: {_INSTALL}"
    return ConfigError(message)
