"""Which code a checkpoint may name.

Unless it is trusted: Rondo's own classes, registered env names, and classes that this program has
already imported and that derive from the base that their place calls for. Nothing is imported,
and no function is accepted, since any function could be made to do harm by its arguments.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from rondo import registry
from rondo.config.serialisation import Unsaved, from_plain
from rondo.errors import ConfigError, IncompatibleError
from rondo.reporting.trackers import Tracker

_CONNECTOR = (f"{registry.CONNECTORS}:Connector",)
_BASES = {
    "env": (
        "gymnasium:Env",
        "gymnasium.vector:VectorEnv",
        "pettingzoo:AECEnv",
        "pettingzoo:ParallelEnv",
        "rondo:ExternalEnv",
    ),
    "callbacks_class": ("rondo:Callback",),
    "policy_mapping_fn": ("rondo:OpponentDraw",),
    **dict.fromkeys(("encoder", "module", "critic", "shared_modules"), ("torch.nn:Module",)),
    "algorithm": ("rondo:AlgorithmConfig",),
    "learner_class": ("rondo.algorithms:Learner",),
    **dict.fromkeys(("joint", "env_to_module", "module_to_env", "learner"), _CONNECTOR),
}
_NESTED = ("policies", "evaluation_config", "config", "overrides")


def load_name(name: str, setting: str, trusted: bool) -> Any:
    """The code, or an `Unsaved` that says why there is none."""
    if trusted:
        try:
            return registry.load(name)
        except ConfigError:
            return Unsaved(f"{name}, which cannot be imported here")
    bases = tuple(map(registry.load, _BASES.get(setting, ())))
    found = registry.load(name) if registry.is_public(name) else registry.find_imported(name)
    if isinstance(found, type) and issubclass(found, bases):
        return found
    return Unsaved(f"{name}, which a checkpoint may import only with trusted=True (--trusted)")


def register_saved_algorithms(policies: Iterable[Mapping[str, Any]], trusted: bool) -> None:
    """Register the users' algorithms that saved policies name, if this program has not."""
    for entry in policies:
        if (path := entry.get("algorithm_class")) is None:
            continue
        if (name := entry["settings"]["algorithm"]) not in registry.registered_algorithms:
            if isinstance(found := load_name(path, "algorithm", trusted), Unsaved):
                raise IncompatibleError(
                    f"The checkpoint's algorithm {name!r} is {found.description}. Or import it, "
                    "and call rondo.register_algorithm on its config class first."
                )
            registry.register_algorithm(found)


def decode_settings(plain: Mapping[str, Any], trusted: bool) -> dict[str, Any]:
    """Flat settings from a checkpoint. What may not be loaded is left `Unsaved`, for overrides
    to replace."""
    values: dict[str, Any] = {}
    for key, value in plain.items():
        head, dot, _ = key.partition(".")
        if dot and not trusted and (head in _NESTED or _holds_code(head)):
            raise ValueError(f"the dotted key {key!r} could hide a name of code")
        if key == "policies" and isinstance(value, dict):
            pairs = value["$items"] if "$items" in value else value.items()
            values[key] = {policy_id: decode_settings(spec, trusted) for policy_id, spec in pairs}
        elif key in _NESTED and isinstance(value, dict):
            values[key] = decode_settings(value, trusted)
        elif key == "env" and isinstance(value, str) and not trusted:
            values[key] = _env_name(value)
        elif key != "trusted":  # A checkpoint cannot vouch for itself.
            values[key] = from_plain(value, load=partial(load_name, setting=key, trusted=trusted))
            if _holds_code(key) and not trusted:
                values[key] = _vetted(values[key], key)
                entries = values[key] if isinstance(values[key], list | tuple) else [values[key]]
                for entry in entries:
                    if isinstance(entry, Tracker):
                        entry.distrust()
    return values


def _holds_code(setting: str) -> bool:
    return setting in _BASES or setting == "act" or setting.startswith("callbacks_")


def _vetted(value: Any, setting: str) -> Any:
    """The value, or an `Unsaved` if a string in it names code that may not be loaded.

    Nested settings are validated only as a run is built, which would import their strings.
    """
    for name in _strings(value):
        if ":" in name and isinstance(found := load_name(name, setting, trusted=False), Unsaved):
            return found
    return value


def _env_name(name: str) -> Any:
    module, colon, env_id = name.partition(":")
    if not colon or name in registry.registered_envs:
        return name
    import gymnasium

    if (
        module in sys.modules
        and env_id in gymnasium.registry
        and env_id not in dir(sys.modules[module])
    ):
        return env_id  # Its module is loaded and has registered it, so the plain id serves.
    found = load_name(name, "env", trusted=False)
    return found if isinstance(found, Unsaved) else name


def no_imports(trusted: bool, overrides: Any) -> AbstractContextManager[None]:
    """A block for validating decoded settings, in which a string can also name code.

    Unless `trusted`, only the strings in `overrides` may be imported.
    """
    return nullcontext() if trusted else registry.only_importing(set(_strings(overrides)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for entry in (*value, *value.values()) if isinstance(value, Mapping) else value:
            yield from _strings(entry)
