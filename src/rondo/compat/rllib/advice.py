"""Look-ups in the tables: what to tell a user who wrote one of RLlib's names."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from rondo.compat.rllib.idioms import IDIOMS
from rondo.compat.rllib.methods import METHODS
from rondo.compat.rllib.settings import SETTINGS
from rondo.errors import ConfigError
from rondo.foreign_names import ForeignAttributeError, Kind
from rondo.signatures import signature

TABLE = [*SETTINGS, *METHODS]
BY_NAME = {(entry.kind, name): entry for entry in TABLE for name in entry.names.split()}


@cache
def names_of(kind: Kind) -> frozenset[str]:
    """All of RLlib's names of one kind."""
    return frozenset(name for entry_kind, name in BY_NAME if entry_kind == kind)


def advice_on(kind: Kind, name: str) -> str:
    """A sentence for an error about this name, or nothing if it is not RLlib's."""
    entry = BY_NAME.get((kind, name))
    if entry is None and kind == "import":
        patterns = (one for one in BY_NAME if one[0] == kind and fnmatchcase(name, one[1]))
        entry = next(map(BY_NAME.get, patterns), None)
    if entry is None:
        return ""
    return f"{name.rpartition(':')[2]!r} is RLlib's. In Rondo: {entry.advice}."


def advice_on_value(key: str, value: object) -> str:
    """A sentence for an error about this value, or nothing if it is not what RLlib takes."""
    entry = BY_NAME.get(("value", key))
    if entry is not None and entry.applies(value):
        return f" In Rondo: {entry.advice}."
    for part in value if isinstance(value, list | tuple) else [value]:
        for base in (part if isinstance(part, type) else type(part)).__mro__:
            if str(base.__module__).startswith("ray.rllib."):
                return f" {base.__name__} is RLlib's own. {IDIOMS['rllib_object'][1]}."
    return ""


def method(kind: Kind, name: str) -> Callable[..., Any] | None:
    """The adapter of an RLlib method, or None for an unknown name. One with no adapter raises."""
    if (entry := BY_NAME.get((kind, name))) is None:
        return None
    if (adapter := entry.adapter) is None:
        raise ForeignAttributeError(advice_on(kind, name))

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            signature(adapter).bind(*arguments, **keywords)
        except TypeError as error:
            raise ConfigError(f"{name}: {error}. {advice_on(kind, name)}") from None
        return adapter(*arguments, **keywords)

    return call
