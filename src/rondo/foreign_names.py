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

# The settings of every config class so far. They need no look-up, and win over a foreign name.
declared_settings = {"algorithm"}


class ForeignAttributeError(ConfigError, AttributeError):
    """Advice on a foreign attribute. It is an AttributeError so that `hasattr` still answers."""


class Translation(NamedTuple):
    """Changes in Rondo's names, the key that gave each, and the entries that were refused."""

    settings: dict[str, Any]
    sources: dict[str, str]
    refusals: dict[str, Problem]


@cache
def _compat() -> Any:
    return importlib.import_module("rondo.compat.rllib")


def is_foreign(kind: Kind, name: object) -> bool:
    """Whether the name is in the tables, be it accepted or refused."""
    return name in _compat().names_of(kind)


def is_converted(key: str) -> bool:
    """Whether the other library keeps this setting apart from the one that it becomes here."""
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
    """A sentence for an error about this name, or nothing if it is not in the tables."""
    return str(_compat().advice_on(kind, name))


def advice_on_value(key: str, value: object) -> str:
    """A space and a sentence for an error about this value, or nothing if it is not foreign."""
    return str(_compat().advice_on_value(key, value))


def advice_on_idiom(name: str) -> str:
    """A sentence that says what to write in place of an idiom, such as "tuner"."""
    return f"{_compat().IDIOMS[name][1]}."


def method(kind: Kind, name: str) -> Callable[..., Any] | None:
    """What stands in for a foreign method. One with no stand-in raises ForeignAttributeError."""
    stand_in: Callable[..., Any] | None = _compat().method(kind, name)
    return stand_in


def refuse_overrides(kind: Kind, cls: type) -> None:
    """Raise if a user's class has a method that only RLlib would call. One that another of its
    methods calls is a helper of its own, and one that a base class of Rondo's has is called."""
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
    """Have a class answer foreign names with advice. A `__getattr__` would slow all its others."""

    def refuse(name: str, owner: object) -> None:
        raise ForeignAttributeError(advice_on(kind, name))

    def decorate(cls: Class) -> Class:
        for name in _compat().names_of(kind) - vars(cls).keys():
            setattr(cls, name, property(partial(refuse, name)))
        return cls

    return decorate
