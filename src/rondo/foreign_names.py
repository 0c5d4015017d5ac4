"""The one way from the lower layers to RLlib's names, which `rondo.compat.rllib` holds.

That package is loaded by name, as `registry` loads the higher layers.
"""

import importlib
import inspect
from collections.abc import Callable, Container, Mapping
from functools import cache, partial
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeVar

from rondo.errors import ConfigError, Problem

Kind = Literal[
    "setting", "value", "inner key", "config method", "algorithm method", "policy method",
    "learner method", "episode method", "hook", "import", "config override", "module override",
    "connector override", "rl module", "spec",
]  # fmt: skip
Class = TypeVar("Class", bound=type)

# The settings of every config class defined so far. They win over an RLlib name spelt the same.
declared_settings = {"algorithm"}


class ForeignAttributeError(ConfigError, AttributeError):
    """The use of an attribute that only RLlib has. As an AttributeError, it lets `hasattr` work."""


class Translation(NamedTuple):
    """Changes in Rondo's names, the key that gave each, and the entries that were refused."""

    settings: dict[str, Any]
    sources: dict[str, str]
    refusals: dict[str, Problem]


@cache
def _compat() -> Any:
    return importlib.import_module("rondo.compat.rllib")


def is_foreign(kind: Kind, name: object) -> bool:
    """Whether the name is one of RLlib's, be it accepted or refused."""
    return name in _compat().names_of(kind)


def is_converted(key: str) -> bool:
    """Whether this is an RLlib setting that is more than another name for one of Rondo's."""
    return bool(_compat().is_converted(key))


def canonical(name: str, declared: Container[str] = declared_settings) -> str:
    """Rondo's name for a setting that was only renamed. Any other name comes back as it is."""
    return name if name in declared else _compat().ALIASES.get(name, name)


def translate(changes: Mapping[str, Any], declared: Container[str]) -> Translation:
    """Translate each of the changes that is not to a `declared` setting."""
    result = Translation({}, {}, {})
    for key, given in changes.items():
        path = str(key).split(".")
        try:
            settings = {key: given} if path[0] in declared else _compat().translate(key, given)
        except ConfigError as error:
            result.refusals[key] = Problem(tuple(path), str(error))
            continue
        for name, value in settings.items():
            if name in result.settings and result.settings[name] != value:
                message = (
                    f"{result.sources[name]} and {key} are one setting: give only one of them."
                )
                raise ConfigError(message, key=path)
            result.settings[name], result.sources[name] = value, key
    return result


def in_rondos_names(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, translated. Refused entries stay, for the config to report with any others."""
    settings, _, refusals = translate(changes, declared_settings)
    return settings | {key: changes[key] for key in refusals}


def advice_on(kind: Kind, name: str) -> str:
    """A sentence for an error about this name, or "" if it is not RLlib's."""
    return str(_compat().advice_on(kind, name))


def advice_on_value(key: str, value: object) -> str:
    """A space and a sentence for an error about this value, or "" if it is not RLlib's."""
    return str(_compat().advice_on_value(key, value))


def advice_on_idiom(name: str) -> str:
    """A sentence that says what to write in place of an idiom, such as "tuner"."""
    return f"{_compat().IDIOMS[name][1]}."


def method(kind: Kind, name: str) -> Callable[..., Any] | None:
    """The adapter of an RLlib method, or None if RLlib has no such method.

    A method with no adapter raises ForeignAttributeError.
    """
    stand_in: Callable[..., Any] | None = _compat().method(kind, name)
    return stand_in


def refuse_overrides(kind: Kind, cls: type) -> None:
    """Raise ConfigError if a user's class has a method that only RLlib would call.

    A method is allowed if another of the class's methods calls it, or a Rondo base class has it.
    """
    members = [
        (name, inspect.unwrap(getattr(value, "__func__", value)))
        for base in cls.__mro__
        if str(base.__module__).partition(".")[0] not in ("rondo", "torch", "builtins")
        for name, value in vars(base).items()
        if inspect.isroutine(value)
    ]
    called = {
        used
        for name, function in members
        for used in _names_in(getattr(function, "__code__", None)) - {name}
    }
    called.update(
        *(vars(base) for base in cls.__mro__ if str(base.__module__).startswith("rondo."))
    )
    if problems := [
        Problem((), f"{cls.__name__}.{name} would never be called. {advice_on(kind, name)}")
        for name, _ in members
        if name not in called and is_foreign(kind, name)
    ]:
        raise ConfigError.of(problems)


def _names_in(code: object) -> set[str]:
    if not isinstance(code, CodeType):
        return set()
    return set(code.co_names).union(*map(_names_in, code.co_consts))


def advising(kind: Kind) -> Callable[[Class], Class]:
    """A class decorator that makes RLlib's attribute names raise, with advice.

    It adds properties, since a `__getattr__` would slow access to all other attributes.
    """

    def refuse(name: str, owner: object) -> None:
        raise ForeignAttributeError(advice_on(kind, name))

    def decorate(cls: Class) -> Class:
        for name in _compat().names_of(kind) - vars(cls).keys():
            setattr(cls, name, property(partial(refuse, name)))
        return cls

    return decorate
