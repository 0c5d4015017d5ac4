"""Making users' encoders, modules and critics from the settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from rondo.config.diff import copied
from rondo.config.settings import ModelSettings, Settings
from rondo.envs.spaces import Space, choices_of, space_tree
from rondo.errors import ConfigError, RondoError, describe_with_place, logger, suggest
from rondo.maths.trees import Array, Tree, map_tree
from rondo.networks.actions import ActionLayout
from rondo.networks.modes import put_to_rest
from rondo.networks.tensors import to_tensors
from rondo.signatures import signature

_ALL_BUILT_IN = "*"  # Among the keys that were read: a built-in part has been given the config.
_BUILT_IN_SHAPES = {
    key
    for key in ModelSettings.model_fields
    if key not in ("max_seq_len", "custom_model_config") and not key.startswith("lstm_use_")
}
_shared: ContextVar[Mapping[str, nn.Module] | None] = ContextVar("shared", default=None)
_keys_read: ContextVar[set[str] | None] = ContextVar("keys_read", default=None)


class _WatchedConfig(dict[str, Any]):
    """A `model_config` that notes which keys are read, so that a misspelt one is found."""

    def __getitem__(self, key: str) -> Any:
        _note_read(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        _note_read(key)
        return super().get(key, default)


def model_config_of(settings: Settings) -> dict[str, Any]:
    """The `model_config` that modules get: the built-in keys and the user's own, in one dict."""
    model = settings.network
    return _WatchedConfig(copied({**dict(model), **model.custom_model_config}))


def model_settings_of(model_config: Mapping[str, Any]) -> ModelSettings:
    """The built-in keys of a `model_config`, with defaults for those that it lacks."""
    note_built_in_keys_read()
    return ModelSettings(
        **{k: v for k, v in model_config.items() if k in ModelSettings.model_fields}
    )


def note_built_in_keys_read() -> None:
    """Record that a built-in part takes its shape from `model_config`."""
    _note_read(_ALL_BUILT_IN)


def _note_read(key: str) -> None:
    if (read := _keys_read.get()) is not None:
        read.add(key)


@contextmanager
def watching_keys() -> Iterator[set[str]]:
    """A block that collects the keys of `model_config` that constructors read."""
    token = _keys_read.set(read := set[str]())
    try:
        yield read
    finally:
        _keys_read.reset(token)


def require_keys_read(settings: Settings, given: Mapping[str, Any], read: set[str]) -> None:
    """Refuse a key of the user's own that none of their classes has read, and warn of a built-in
    one among the `given` settings that their module passes over."""
    if settings.module is not None and _ALL_BUILT_IN not in read:
        for key in _BUILT_IN_SHAPES.intersection(given.get("model_config", ())) - read:
            logger.warning(
                "model_config.%s has no effect: %s does not read it.", key, name_of(settings.module)
            )
    unread = [key for key in settings.network.custom_model_config if key not in read]
    if unread and "custom_model_config" not in read:
        readers = " or ".join(name_of(cls) for cls in settings.custom_networks())
        raise ConfigError(
            f"{readers} does not read 'model_config.{unread[0]}'. "
            + suggest(unread[0], [*ModelSettings.model_fields, *(read - {_ALL_BUILT_IN})])
        )


def name_of(code: object) -> str:
    """What messages call a user's class or factory."""
    return getattr(code, "__name__", None) or type(code).__name__


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """A block in which an exception of a user's code becomes a ConfigError that locates it."""
    try:
        yield
    except RondoError:
        raise
    except Exception as error:
        raise ConfigError(f"{what} raised {describe_with_place(error)}.") from error


def make_shared_module(name: str, factory: Callable[[], Any]) -> nn.Module:
    """One of the `shared_modules`."""
    with blaming(f"The factory of shared_modules[{name!r}], which is called with no arguments,"):
        module = factory()
    if not isinstance(module, nn.Module):
        raise ConfigError(f"shared_modules[{name!r}] must make an nn.Module, not {module!r}.")
    return put_to_rest(module)


@contextmanager
def sharing(modules: Mapping[str, nn.Module] | None) -> Iterator[None]:
    """A block in which users' modules get these shared modules. Without any, as when a policy is
    loaded by itself, each makes its own from the factories."""
    token = _shared.set(modules)
    try:
        yield
    finally:
        _shared.reset(token)


def make_user_module(
    factory: Callable[..., Any], observations: Space, layout: ActionLayout, settings: Settings
) -> Any:
    """An instance of `module` or `critic`, with the shared modules that its constructor takes."""
    parameters, given = signature(factory).parameters, _shared.get()
    takes_all = any(entry.kind is entry.VAR_KEYWORD for entry in parameters.values())
    shared = {
        name: make_shared_module(name, make) if given is None else given[name]
        for name, make in settings.shared_modules.items()
        if takes_all or name in parameters
    }
    actions = layout.scaled_space if settings.normalize_actions else layout.space
    keywords = "".join(f", {name}=..." for name in shared)
    with blaming(f"{name_of(factory)}(observation_space, action_space, model_config{keywords})"):
        module = factory(observations, actions, model_config_of(settings), **shared)
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{name_of(factory)} must make an nn.Module, not {module!r}.")
    return put_to_rest(module)


def example_observations(space: Space, *shape: int) -> Tree:
    """Tensors to try a module on. They are near 1, so that a mask among them allows everything."""

    def example(leaf: Any) -> Array:
        size = (*shape, *leaf.shape)
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes, starts = choices_of(leaf)
            values = (starts + (sizes > 1)).reshape(leaf.shape)
        elif leaf.dtype.kind == "f":
            values = np.random.default_rng(0).uniform(1, 1.5, size).clip(leaf.low, leaf.high)
        else:
            values = np.ones(size).clip(getattr(leaf, "low", 0), getattr(leaf, "high", 1))
        return np.broadcast_to(values, size).astype(leaf.dtype)

    return to_tensors(map_tree(example, space_tree(space)))
