"""Settings as plain data, for YAML and JSON, and back.

What those formats lack is a dict with a `$` key:

    {"$tuple": [1, 2]}                      {"$items": [[key, value], ...]}
    {"$array": [1, 2], "dtype": "int64"}    {"$float": "inf"}    {"$path": "a/b"}
    {"$array": "base64:...", "dtype": "int64", "shape": [50, 40]}, for a large one
    {"$date": "2024-01-31"}    {"$datetime": "2024-01-31T09:30:00"}    {"$set": [1, 2]}
    {"$space": {"type": "Discrete", "n": 2, ...}}
    {"$code": "module:name"}                {"$make": "module:Class", "with": {arguments}}
    {"$unsaved": "what it was"}, for a value with no name, which must be given again
"""

import base64
import math
import os
import re
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo import registry
from rondo.config.diff import UNSET
from rondo.config.space_serialisation import (
    MOST_ENTRIES,
    describe_space,
    entries_of,
    make_space,
    numeric,
)
from rondo.errors import ConfigError, RondoError, UnreadableError, about_key, describe
from rondo.maths.lazy import LazyArray

BASE64 = "base64:"
_MOST_LISTED = 1024  # A larger array is written as its bytes.


@dataclass(frozen=True)
class Unsaved:
    """Stands for a value that could not be saved or loaded, and must be given again."""

    description: str


def to_plain(
    value: Any, *, integer_keys: bool = False, store_array: Callable[[Any], Any] | None = None
) -> Any:
    """`value` as plain data.

    `integer_keys` says that the format keeps them, as YAML does and JSON does not.
    `store_array` takes arrays away, and returns what stands for them."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is UNSET:
            return {"$unset": True}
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
        if isinstance(value, np.ndarray | LazyArray) and value.dtype.kind in "biuf":
            if store_array is not None:
                return store_array(value)
            if (value := np.asarray(value)).size > _MOST_LISTED:
                raw = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
                text = BASE64 + base64.b64encode(raw.data).decode()
                return {"dtype": value.dtype.name, "shape": list(value.shape), "$array": text}
            shape = {} if value.size else {"shape": list(value.shape)}
            return {"$array": convert(value.tolist()), "dtype": value.dtype.name, **shape}
        if isinstance(value, spaces.Space):
            if (description := describe_space(value)) is None:
                return {"$unsaved": f"a {type(value).__name__} space"}
            return {"$space": convert(description)}
        if isinstance(value, Mapping):
            if all(map(keeps_key, value)):
                return {key: convert(entry) for key, entry in value.items()}
            return {"$items": [[convert(key), convert(entry)] for key, entry in value.items()]}
        if name := registry.name_of(value):
            return {"$code": name}
        if not isinstance(value, type) and (name := registry.name_of(type(value))):
            if name.startswith("rondo.") and hasattr(value, "to_dict"):
                return convert(value.to_dict())
            if hasattr(value, "get_config"):
                return {"$make": _public_name(name), "with": convert(value.get_config())}
        return {"$unsaved": getattr(value, "__qualname__", f"a {type(value).__qualname__} object")}

    def keeps_key(key: object) -> bool:
        return (type(key) is str and key[:1] != "$") or (integer_keys and type(key) is int)

    return convert(value)


def _public_name(name: str) -> str:
    """A built-in's public path, which files use since it never moves. Other names are unchanged."""
    module, _, attribute = name.partition(":")
    for public in registry.CONNECTORS, "rondo":
        if module.startswith(f"{public}.") and attribute in sys.modules[public].__all__:
            return f"{public}:{attribute}"
    return name


def _import(name: str) -> Any:
    try:
        return registry.load(name)
    except ConfigError:
        if name.startswith("__main__:"):
            return Unsaved(f"{name}, which another script defined")
        raise


Loader = Callable[[str], Any]


def from_plain(
    value: Any, load: Loader | None = _import, arrays: Mapping[str, Any] | None = None
) -> Any:
    """The value that plain data describes.

    `load` turns a name into code or an `Unsaved`; with None, no code is loaded at all."""
    room = MOST_ENTRIES

    def convert_at(key: Any, value: Any) -> Any:
        if not isinstance(value, list | dict):
            return value
        with about_key(key):
            return convert(value)

    def convert(value: Any) -> Any:
        nonlocal room
        if isinstance(value, list):
            return [convert_at(at, entry) for at, entry in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if arrays is not None and "$tensor" in value:
            return arrays[value["$tensor"]]
        entries = {key: convert_at(key, entry) for key, entry in value.items()}
        try:
            if (room := room - entries_of(entries.get("$space"))) < 0:
                raise ValueError(f"spaces may have at most {MOST_ENTRIES:,} entries in all")
            return _from_dict(entries, load or Unsaved)
        except RondoError:
            raise
        except Exception as error:
            shown = reprlib.repr(value)
            message = f"Cannot read {shown} ({describe(error)})."
            raise UnreadableError(message, key=list(value)[:1]) from error

    return convert(value)


def _from_dict(entries: dict[Any, Any], load: Loader) -> Any:
    match entries:
        case {"$tuple": items}:
            return tuple(items)
        case {"$items": pairs}:
            if len(mapping := dict(pairs)) < len(pairs):
                raise ValueError("it has a duplicate key")
            return mapping
        case {"$array": str(text), "dtype": dtype, "shape": shape} if text.startswith(BASE64):
            raw = base64.b64decode(text.removeprefix(BASE64), validate=True)
            stored = np.dtype(numeric(dtype)).newbyteorder("<")
            return np.frombuffer(raw, stored).astype(dtype).reshape(shape)
        case {"$array": items, "dtype": dtype}:
            array = np.array(items, numeric(dtype))
            return array.reshape(entries.get("shape", array.shape))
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
            missing = next(find_unsaved(description), None)
            return make_space(description) if missing is None else Unsaved(missing[1])
        case {"$code": name}:
            return load(name)
        case {"$make": name, "with": arguments}:
            made = load(name)
            missing = next(find_unsaved([made, arguments]), None)
            if missing is None:
                return made(**arguments)
            if isinstance(made, Unsaved):
                return made
            return Unsaved(f"{made.__name__} with {missing[1]}")
        case {"$unset": True}:
            return UNSET
        case {"$unsaved": description}:
            return Unsaved(f"{description}, which has no name that can be imported")
    return entries


def without_code(plain: Any, keep_names: bool = True) -> Any:
    """Plain data fit for comparing: code becomes the last part of its name, or just "code"."""
    if isinstance(plain, list):
        return [without_code(entry, keep_names) for entry in plain]
    if not isinstance(plain, dict):
        return plain
    if "$make" in plain:
        return {plain["$make"].rpartition(":")[2]: without_code(plain["with"], keep_names)}
    if name := plain.get("$code", plain.get("$unsaved")):
        return re.split("[:.]", name)[-1] if keep_names else "code"
    ignored = "trusted" if "checkpoint" in plain else None  # A PolicySpec's.
    return {key: without_code(entry, keep_names) for key, entry in plain.items() if key != ignored}


def find_unsaved(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The dotted key and the description of each value that must be given again."""
    if isinstance(value, Unsaved):
        yield key, value.description
    elif isinstance(value, Mapping):
        if "$unsaved" in value:
            yield key, value["$unsaved"]
        for name, entry in value.items():
            yield from find_unsaved(entry, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from find_unsaved(entry, key)
