"""Making users' encoders, modules and critics from the settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from rondo.config.diff import copied
from rondo.config.settings import ModelSettings, Settings, gets_default_keys
from rondo.envs.spaces import Space
from rondo.errors import ConfigError, RondoError, describe_with_place, logger, suggest
from rondo.foreign_names import refuse_overrides
from rondo.networks.actions import ActionLayout
from rondo.networks.modes import put_to_rest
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
    """A `model_config` that notes which keys are read, so that a misspelt one is found. Going
    through it, as `dict(config)` and `**config` do, counts as reading them all."""

    def __iter__(self) -> Iterator[str]:
        _note_read(*self.keys())
        return super().__iter__()

    def items(self) -> Any:
        _note_read(*self.keys())
        return super().items()

    def __contains__(self, key: Any) -> bool:
        _note_read(key)
        return super().__contains__(key)

    def pop(self, key: str, *default: Any) -> Any:
        _note_read(key)
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        _note_read(key)
        return super().setdefault(key, default)

    def __getitem__(self, key: str) -> Any:
        _note_read(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        _note_read(key)
        return super().get(key, default)


def model_config_of(settings: Settings, with_defaults: bool = True) -> dict[str, Any]:
    """The `model_config` that modules get: the built-in keys and the user's own, in one dict."""
    model = settings.network
    built_in = dict(model) if with_defaults else {"max_seq_len": model.max_seq_len}
    return _WatchedConfig(copied({**built_in, **model.custom_model_config}))


def model_settings_of(model_config: Mapping[str, Any]) -> ModelSettings:
    """The built-in keys of a `model_config`, with defaults for those that it lacks."""
    note_built_in_keys_read()
    keys = ModelSettings.model_fields.keys() - {"custom_model_config"}
    return ModelSettings(**{key: model_config[key] for key in keys if key in model_config})


def note_built_in_keys_read() -> None:
    """Record that a built-in part takes its shape from `model_config`."""
    _note_read(_ALL_BUILT_IN)


def _note_read(*keys: str) -> None:
    if (read := _keys_read.get()) is not None:
        read.update(keys)


@contextmanager
def watching_keys() -> Iterator[set[str]]:
    """A block that collects the keys of `model_config` that constructors read."""
    token = _keys_read.set(read := set[str]())
    try:
        yield read
    finally:
        _keys_read.reset(token)


def require_keys_read(settings: Settings, defaults: ModelSettings, read: set[str]) -> None:
    """Refuse a custom key of `model_config` that no class of the user's has read. Warn of a
    built-in key that differs from the algorithm's `defaults` and that their module ignores."""
    if not gets_default_keys(settings.module):  # It may read the others as it runs.
        for key in sorted(settings.network.custom_model_config.keys() - read):
            logger.warning("%s did not read model_config.%s.", name_of(settings.module), key)
        return
    if settings.module is not None and _ALL_BUILT_IN not in read:
        name = name_of(settings.module)
        for key in sorted(_BUILT_IN_SHAPES - read):
            if getattr(settings.network, key) != getattr(defaults, key):
                logger.warning("model_config.%s has no effect: %s does not read it.", key, name)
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


def _refuse_instance(setting: str, factory: Any) -> None:
    if isinstance(factory, nn.Module):
        raise ConfigError(
            f"{setting} is an instance of {name_of(factory)}. Give the class, or a function that "
            "makes an instance: Rondo makes one wherever the policy is built or loaded."
        )


def make_shared_module(name: str, factory: Callable[[], Any]) -> nn.Module:
    """One of the `shared_modules`."""
    _refuse_instance(f"shared_modules[{name!r}]", factory)
    with blaming(f"The factory of shared_modules[{name!r}], which is called with no arguments,"):
        module = factory()
    if not isinstance(module, nn.Module):
        raise ConfigError(f"shared_modules[{name!r}] must make an nn.Module, not {module!r}.")
    return put_to_rest(module)


@contextmanager
def sharing(modules: Mapping[str, nn.Module] | None) -> Iterator[None]:
    """A block in which users' modules get these shared modules. One that is not among them, as when
    a policy is loaded by itself, is made from its factory."""
    token = _shared.set(modules)
    try:
        yield
    finally:
        _shared.reset(token)


def make_user_module(
    factory: Callable[..., Any], observations: Space, layout: ActionLayout, settings: Settings
) -> Any:
    """An instance of `module` or `critic`, with the shared modules that its constructor takes."""
    _refuse_instance("module" if factory is settings.module else "critic", factory)
    if isinstance(factory, type):
        refuse_overrides("module override", factory)
        if not gets_default_keys(factory):
            refuse_overrides("rl module", factory)
    parameters, given = signature(factory).parameters, _shared.get() or {}
    takes_all = any(entry.kind is entry.VAR_KEYWORD for entry in parameters.values())
    shared = {
        name: given[name] if name in given else make_shared_module(name, make)
        for name, make in settings.shared_modules.items()
        if takes_all or name in parameters
    }
    actions = layout.scaled_space if settings.normalize_actions else layout.space
    keywords = "".join(f", {name}=..." for name in shared)
    with (
        _left_unchanged(shared, name_of(factory)),
        blaming(f"{name_of(factory)}(observation_space, action_space, model_config{keywords})"),
    ):
        model_config = model_config_of(settings, gets_default_keys(factory))
        module = factory(observations, actions, model_config, **shared)
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{name_of(factory)} must make an nn.Module, not {module!r}.")
    return put_to_rest(module)


@contextmanager
def _left_unchanged(shared: Mapping[str, nn.Module], constructor: str) -> Iterator[None]:
    """A block that must not change the shared modules' weights, which are restored if it does.

    A constructor that initialises all its layers would wipe what the shared ones have learnt.
    """
    held = [
        (name, tensor, tensor.detach().clone())
        for name, module in shared.items()
        for tensor in module.parameters()
        if not is_lazy(tensor)
    ]
    try:
        yield
    finally:
        changed = [name for name, tensor, before in held if not torch.equal(tensor, before)]
        for _, tensor, before in held:
            tensor.detach().copy_(before)
    if changed:
        raise ConfigError(
            f"{constructor} changed the weights of shared_modules[{changed[0]!r}], which other "
            "policies use too. Initialise them in its factory, and here only your own layers."
        )
