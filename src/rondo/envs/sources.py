"""From the `env` setting to envs. An `EnvSource` can be sent to another process."""

import copy
import dataclasses
import importlib
import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import find_highest_version, parse_env_id

from rondo import registry
from rondo.config.changes import copied
from rondo.errors import ConfigError, EnvError, RondoError, describe, suggest
from rondo.signatures import signature

# Id prefix: the module whose import registers the family, and the package that has it.
_FAMILIES = {"mpe/": ("mpe2", "mpe2"), "ALE/": ("ale_py", "ale-py")}
_INSTALL = "pip install 'rondo-rl[envs]'"
_IN_THE_EXTRA = re.compile("ale_py|box2d|imageio|magent2|mpe2|mujoco|pygame", re.IGNORECASE)
_MISSING_DEPENDENCY = (ImportError, gymnasium.error.DependencyNotInstalled)


class EnvContext(dict[Any, Any]):
    """`env_config`, and which env this is. Runner processes count from 1; 0 is the main one."""

    worker_index: int = 0
    vector_index: int = 0


@dataclasses.dataclass(frozen=True)
class EnvSource:
    name: str
    factory: Callable[..., Any]
    takes_dict: bool = False
    arguments: tuple[str, ...] = ()  # The keywords that it is known to take, for suggestions.

    def make(self, env_config: Mapping[Any, Any], worker_index: int, vector_index: int) -> Any:
        context = EnvContext(copied(dict(env_config)))
        context.worker_index, context.vector_index = worker_index, vector_index
        try:
            return self.factory(context) if self.takes_dict else self.factory(**context)
        except RondoError:
            raise
        except Exception as error:
            raise self._explain(error, env_config) from error

    def _explain(self, error: Exception, env_config: Mapping[Any, Any]) -> RondoError:
        if isinstance(error, _MISSING_DEPENDENCY) or isinstance(error.__cause__, ImportError):
            return _not_installed(self.name, error)
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if isinstance(error, TypeError) and unknown and unknown[1] in env_config:
            return ConfigError(
                f"{self.name} takes no argument {unknown[1]!r} (from env_config.{unknown[1]}). "
                + suggest(unknown[1], self.arguments or _keywords_at(error))
            )
        if env_config or isinstance(error, TypeError | KeyError):
            return ConfigError(
                f"{self.name} cannot be made with env_config={dict(env_config)!r}: "
                f"{describe(error)}"
            )
        return EnvError(f"Making {self.name} raised {describe(error)}")


def resolve(env: Any) -> EnvSource:
    if env is None:
        raise ConfigError("No env is set. Name one, as in config.environment('CartPole-v1').")
    if callable(env):
        return _from_callable(getattr(env, "__name__", None) or repr(env), env)
    if env in registry.registered_envs:
        return EnvSource(env, registry.registered_envs[env], takes_dict=True)
    module, colon, env_id = env.rpartition(":")
    if colon:
        try:
            factory = registry.load(env)
        except ConfigError as error:
            cause = error.__cause__
            if isinstance(cause, _MISSING_DEPENDENCY) and _IN_THE_EXTRA.search(str(cause)):
                raise _not_installed(env, cause) from cause
            # In Gymnasium's "module:Id", importing the module registers the id.
            if cause is not None or not (source := _from_id(env_id)):
                raise
            return source
        if not callable(factory):
            raise ConfigError(f"{env!r} is not a class or a function of {module}.")
        return _from_callable(env, factory)
    if source := _from_id(env):
        return source
    known = [*registry.registered_envs, *gymnasium.registry, *pettingzoo.aec_registry]
    raise ConfigError(
        f"Unknown env id {env!r}. {suggest(env, known)} "
        "An env of your own is 'package.module:name', or a name given to rondo.register_env."
    )


def _from_callable(name: str, factory: Callable[..., Any]) -> EnvSource:
    first = next(iter(_parameters(factory)), None)
    return EnvSource(name, factory, first in ("config", "env_config"), _keywords(factory))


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
        arguments = (*_keywords(gym_spec.entry_point), "max_episode_steps")
        return EnvSource(env_id, partial(_make_gymnasium, gym_spec), arguments=arguments)
    zoo_id = re.sub(r"_v(\d+)$", r"-v\1", env_id)
    for kind, specs in ("parallel", pettingzoo.parallel_registry), ("aec", pettingzoo.aec_registry):
        if zoo_id in specs:
            entry_point = _loaded(env_id, specs[zoo_id].entry_point)
            zoo_spec = dataclasses.replace(specs[zoo_id], entry_point=entry_point)
            factory = partial(pettingzoo.make, kind, zoo_spec)
            return EnvSource(env_id, factory, arguments=_keywords(entry_point))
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
    """The code itself, since a runner process could not import one from `__main__` by name."""
    if not isinstance(entry_point, str):
        return entry_point
    try:
        return registry.load(entry_point)
    except ConfigError as error:
        cause = error.__cause__ or error
        raise _not_installed(env_id, cause) from cause


def _not_installed(name: str, cause: BaseException) -> ConfigError:
    advice = f"\nRondo's envs extra has it: {_INSTALL}" * bool(_IN_THE_EXTRA.search(str(cause)))
    return ConfigError(f"{name} needs a package that is not installed: {cause}{advice}")


def _parameters(factory: Any) -> Mapping[str, inspect.Parameter]:
    try:
        # A class's own signature can be that of Generic.__new__, which takes anything.
        if isinstance(factory, type):
            factory = partial(inspect.getattr_static(factory, "__init__"), None)
        return signature(factory).parameters
    except (TypeError, ValueError):
        return {}


def _keywords(factory: Any) -> tuple[str, ...]:
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return tuple(name for name, found in _parameters(factory).items() if found.kind in named)


def _keywords_at(error: BaseException) -> tuple[str, ...]:
    """The keywords of the function that refused one, when a factory only passed **kwargs on."""
    refuser, trace = str(error).partition("(")[0].partition(".")[0], error.__traceback__
    keywords: tuple[str, ...] = ()
    while trace is not None:
        frame = trace.tb_frame
        for candidate in (*frame.f_globals.values(), *frame.f_locals.values()):
            if isinstance(candidate, type) and candidate.__name__ == refuser:
                keywords = _keywords(candidate)
        trace = trace.tb_next
    return keywords
