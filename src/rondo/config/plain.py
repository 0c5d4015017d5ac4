"""Settings as plain data, for YAML and JSON, and back.

What those formats lack is a dict with a `$` key:

    {"$tuple": [1, 2]}                      {"$items": [[key, value], ...]}
    {"$array": [1, 2], "dtype": "int64"}    {"$float": "inf"}    {"$path": "a/b"}
    {"$date": "2024-01-31"}    {"$datetime": "2024-01-31T09:30:00"}    {"$set": [1, 2]}
    {"$space": {"type": "Discrete", "n": 2, ...}}
    {"$code": "module:name"}                {"$make": "module:Class", "with": {arguments}}
    {"$unsaved": "what it was"}, for a value with no name, which must be given again
"""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo import registry
from rondo.config.plain_spaces import describe_space, make_space
from rondo.errors import ConfigError, RondoError, describe


@dataclass(frozen=True)
class Unsaved:
    description: str


def to_plain(value: Any, *, integer_keys: bool = False) -> Any:
    """`integer_keys` says that the format keeps them, as YAML does and JSON does not."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, os.PathLike):
            return {"$path": os.fspath(value)}
        if isinstance(value, date):
            return {"$datetime" if isinstance(value, datetime) else "$date": value.isoformat()}
        if type(value) is set:
            return {"$set": convert(sorted(value, key=repr))}
        if isinstance(value, list):
            return [convert(entry) for entry in value]
        if type(value) is tuple:
            return {"$tuple": convert(list(value))}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"$array": convert(value.tolist()), "dtype": value.dtype.name}
        if isinstance(value, Mapping):
            if all(map(keeps_key, value)):
                return {key: convert(entry) for key, entry in value.items()}
            return {"$items": [[convert(key), convert(entry)] for key, entry in value.items()]}
        if isinstance(value, spaces.Space):
            return {"$space": convert(describe_space(value))}
        if name := registry.name_of(value):
            return {"$code": name}
        if not isinstance(value, type) and (name := registry.name_of(type(value))):
            if name.startswith("rondo.") and hasattr(value, "to_dict"):
                return convert(value.to_dict())
            if hasattr(value, "get_config"):
                name = _public_name(name)
                return {"$make": name, "with": convert(value.get_config())}
        return {"$unsaved": getattr(value, "__qualname__", f"a {type(value).__qualname__} object")}

    def keeps_key(key: object) -> bool:
        return (type(key) is str and key[:1] != "$") or (integer_keys and type(key) is int)

    return convert(value)


def _public_name(name: str) -> str:
    """Files name built-ins by their public paths, which never move."""
    module, _, attribute = name.partition(":")
    for public in registry.CONNECTORS, "rondo":
        if module.startswith(f"{public}.") and attribute in sys.modules[public].__all__:
            return f"{public}:{attribute}"
    return name


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    try:
        return _from_dict({key: from_plain(entry) for key, entry in value.items()})
    except RondoError:
        raise
    except Exception as error:
        raise ConfigError(f"Cannot read {value!r} ({describe(error)}).") from error


def _from_dict(entries: dict[Any, Any]) -> Any:
    match entries:
        case {"$tuple": items}:
            return tuple(items)
        case {"$items": pairs}:
            return dict(pairs)
        case {"$array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"$float": text}:
            return float(text)
        case {"$date": text}:
            return date.fromisoformat(text)
        case {"$datetime": text}:
            return datetime.fromisoformat(text)
        case {"$set": items}:
            return set(items)
        case {"$path": text}:
            return Path(text)
        case {"$space": description}:
            return make_space(description)
        case {"$code": name}:
            return _code(name)
        case {"$make": name, "with": arguments}:
            made = _code(name)
            missing = next(find_unsaved([made, arguments]), None)
            return Unsaved(f"{name}, holding {missing[1]}") if missing else made(**arguments)
        case {"$unsaved": description}:
            return Unsaved(description)
    return entries


def _code(name: str) -> Any:
    try:
        return registry.load(name)
    except ConfigError:
        if name.startswith("__main__:"):  # Another script defined it.
            return Unsaved(name)
        raise


def find_unsaved(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The dotted key and the description of each value that must be given again."""
    if isinstance(value, Unsaved):
        yield key, value.description
    elif isinstance(value, Mapping):
        for name, entry in value.items():
            yield from find_unsaved(entry, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from find_unsaved(entry, key)
