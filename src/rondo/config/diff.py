"""Changing, comparing and copying flat settings."""

import enum
import reprlib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from rondo.errors import ConfigError
from rondo.foreign_names import advice_on_value, in_rondos_names

_MAPPINGS = {"policy_mapping", "policy_mapping_fn"}


class _Unset(enum.Enum):
    UNSET = "UNSET"

    def __repr__(self) -> str:
        return "rondo.UNSET"


UNSET: Any = _Unset.UNSET  # Any, since every typed setting takes it.
"""In a change, removes an entry of a dict or puts a setting back to its default."""


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values` in which dotted keys set one entry and dicts merge one level deep."""
    if not isinstance(changes, Mapping):
        advice = advice_on_value("", changes)
        raise ConfigError(f"Settings come as a dict of names and values, not {changes!r}.{advice}")
    result, changes = dict(values), in_rondos_names(changes)
    for key, value in changes.items():
        name, _, path = str(key).partition(".")
        old = result.get(name)
        if value is None and name in ("env_config", "model_config") and not path:
            value = {}  # As a YAML key with nothing under it reads.
        if path:
            value = _with_entry(old, path.split("."), value, key)
        elif isinstance(value, Mapping):
            merged = {**(old if isinstance(old, Mapping) else {}), **value}
            # The first match wins, so new rules must not land behind old ones.
            order = [*value, *merged] if name == "policy_mapping" else merged
            value = {entry: merged[entry] for entry in order if merged[entry] is not UNSET}
        # The two forms of a policy mapping exclude each other, so giving one removes the other.
        if name in _MAPPINGS and value is not None and not changes.keys() >= _MAPPINGS:
            for other in _MAPPINGS - {name}:
                result.pop(other, None)
        try:
            result[name] = copied(value)
        except RecursionError:
            raise ConfigError(
                f"{name} contains itself, or is nested too deeply.", key=[name]
            ) from None
    return {name: value for name, value in result.items() if value is not UNSET}


def _with_entry(container: Any, path: list[str], value: Any, dotted_key: str) -> Any:
    if not path:
        return value
    container = container.to_dict() if hasattr(container, "to_dict") else container
    if not isinstance(container, Mapping | None):
        message = f"Cannot set {dotted_key!r}: {container!r} has no entries."
        raise ConfigError(message, key=dotted_key.split("."))
    entries = dict(container or {})
    entry = next((key for key in entries if str(key) == path[0]), path[0])
    entries[entry] = _with_entry(entries.get(entry), path[1:], value, dotted_key)
    return {key: kept for key, kept in entries.items() if kept is not UNSET}


Changes = dict[str, tuple[Any, Any]]  # The old and the new value, by dotted key.


def differences(old: Mapping[Any, Any], new: Mapping[Any, Any], prefix: str = "") -> Changes:
    """The settings that differ. Dicts are compared entry by entry, with UNSET for an absent one."""
    changes: Changes = {}
    for key in {**old, **new}:
        before, after = old.get(key, UNSET), new.get(key, UNSET)
        if same(before, after, ordered=key == "policy_mapping"):
            continue
        if type(before) is type(after) and prefix == "policies." and hasattr(before, "to_dict"):
            before, after = before.to_dict(), after.to_dict()
        by_entry = (not prefix and key != "policy_mapping") or prefix.startswith("policies.")
        if by_entry and isinstance(before, Mapping) and isinstance(after, Mapping):
            changes |= differences(before, after, f"{prefix}{key}.")
        else:
            changes[f"{prefix}{key}"] = before, after
    return changes


def describe_changes(changes: Changes) -> str:
    """The changes in one line, with long values cut short."""
    return ", ".join(
        f"{key} from {_shown(old)} to {_shown(new)}" for key, (old, new) in changes.items()
    )


def _shown(value: Any) -> str:
    return "its default" if value is UNSET else reprlib.repr(value)


def same(one: Any, other: Any, ordered: bool = False) -> bool:
    """Whether two values of a setting mean the same. The order of `policy_mapping` counts."""
    if one is other:
        return True
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        if list(one) != list(other) if ordered else one.keys() != other.keys():
            return False
        return all(same(one[key], other[key], key == "policy_mapping") for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        alike = isinstance(one, tuple) == isinstance(other, tuple) and len(one) == len(other)
        return alike and all(map(same, one, other))
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        floats = all(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in (one, other))
        return bool(np.array_equal(one, other, equal_nan=floats))
    for describe in "get_config", "to_dict":
        if type(one) is type(other) and not isinstance(one, type) and hasattr(one, describe):
            return same(getattr(one, describe)(), getattr(other, describe)())
    both_nan = isinstance(one, float) and isinstance(other, float) and one != one and other != other
    return both_nan or (one == other) is True or (one == other) is np.True_


def _refuse_edit(*args: Any, **kwargs: Any) -> NoReturn:
    raise ConfigError(
        "Editing this value would not change the config. Use a builder method, or "
        "config.update_from_dict({'env_config.key': value})."
    )


class _ReadOnlyDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse_edit
    clear = pop = popitem = setdefault = update = _refuse_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_edit
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def copied(value: Any, *, read_only: bool = False) -> Any:
    """Copy containers and arrays, and share every other object: it may be a user's live one."""
    if type(value) in (dict, _ReadOnlyDict):
        entries = {key: copied(entry, read_only=read_only) for key, entry in value.items()}
        return _ReadOnlyDict(entries) if read_only else entries
    if type(value) in (list, _ReadOnlyList, tuple):
        kind: Any = tuple if type(value) is tuple else _ReadOnlyList if read_only else list
        return kind(copied(entry, read_only=read_only) for entry in value)
    return value.copy() if isinstance(value, np.ndarray) else value
