"""What a bare `no` or `1e5` means, which depends on what it is given to."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium

from rondo import registry
from rondo.config.settings import ModelSettings
from rondo.config.yaml_values import Ambiguous
from rondo.foreign_names import canonical
from rondo.signatures import signature

Kind = Literal[
    "settings",  # A dict of settings, or of a PolicySpec's fields.
    "model",
    "policies",
    "connectors",
    "arguments",  # A dict of keyword arguments for the place's `callee`.
    "flag",
    "text",
    "count",
    "unknown",  # A value that goes unchecked to code which does not declare its type.
]

_SETTINGS: dict[str, Kind] = {
    **dict.fromkeys(("config", "evaluation_config", "multiagent", "overrides"), "settings"),
    **dict.fromkeys(("joint", "env_to_module", "module_to_env", "learner"), "connectors"),
    **dict.fromkeys(("algorithm", "env", "input_", "checkpoint", "policy_id"), "text"),
    **dict.fromkeys(("policy_mapping", "policies_to_train", "critic_agents", "spaces_of"), "text"),
    "env_config": "arguments",
    "model_config": "model",
    "policies": "policies",
}


@dataclass(frozen=True)
class _Place:
    """The context of a value in the settings, which decides how ambiguous text is read."""

    kind: Kind
    callee: Any = None  # The env or connector, or its name.
    is_argument: bool = False


def settle(
    settings: Any, env: Any, warn: Callable[[int, str], None], is_format_1: bool = False
) -> Any:
    """Plain settings with no `Ambiguous` left. `env` is the one that `env_config` goes to, unless
    the settings name their own. `warn(line, text)` hears of each guess."""

    def walk(value: Any, place: _Place) -> Any:
        if isinstance(value, list):
            # As in [dk, no, se].
            is_names = place.kind in ("flag", "unknown") and any(map(_is_text, value))
            return [walk(item, _Place("text") if is_names else place) for item in value]
        if isinstance(value, dict):
            return {key: walk(entry, _within(place, key, value)) for key, entry in value.items()}
        if not isinstance(value, Ambiguous):
            return value
        if isinstance(value.as_yaml, float):
            return value.as_meant if place.kind == "count" else value.as_yaml
        if place.kind in ("text", "policies", "connectors"):
            return value.as_yaml
        word, flag = value.as_yaml, str(value.as_meant).lower()
        if value.is_quoted:
            if place.kind == "flag" and place.is_argument:
                warn(
                    value.line, f'"{word}" is text, where true or false is expected. Write {flag}.'
                )
            return word
        advice = f'Write {flag}, or "{word}" for the text.'
        if is_format_1 and place.is_argument:
            warn(value.line, f"{word} stays text, as an earlier Rondo wrote this file. {advice}")
            return word
        if place.kind != "flag" and place.is_argument:
            warn(value.line, f"{word} is read as {flag}. {advice}")
        return value.as_meant

    return walk(settings, _Place("settings", env))


def _within(place: _Place, key: Any, siblings: Mapping[Any, Any]) -> _Place:
    """The place of a dict's entry."""
    name = str(key)
    if name == "with" and "$make" in siblings:
        return _Place("arguments", siblings["$make"])
    if name in ("$path", "$unsaved", "$space"):
        return _Place("text")
    match place.kind:
        case "settings":
            name, *inner = name.split(".")
            kind = _SETTINGS.get(canonical(name), "flag")
            place = _Place(kind, siblings.get("env", place.callee))
            for part in inner:
                place = _within(place, part, {})
            return place
        case "policies":
            return _Place("settings")
        case "model":
            is_own = name in ModelSettings.model_fields and name != "custom_model_config"
            return _Place("flag") if is_own else _Place("unknown", is_argument=True)
        case "connectors":
            return _Place("arguments", name if ":" in name else f"{registry.CONNECTORS}:{name}")
        case "arguments":
            # Reading the signature imports the callee, so it waits until something depends on it.
            is_needed = key not in siblings or _has_ambiguous(siblings[key])
            return _Place(_kind_of(place.callee, name) if is_needed else "unknown", None, True)
    return place


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Ambiguous) and value.is_quoted)


def _has_ambiguous(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_ambiguous, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Ambiguous)


def _kind_of(callee: Any, argument: str) -> Kind:
    """The kind of value that an argument takes, by its annotation or else its default."""
    if argument == "max_episode_steps":  # Rondo takes this one itself, for any env.
        return "count"
    with suppress(Exception):  # Whatever is wrong with the callee is reported when it is made.
        parameter = signature(_code_of(callee)).parameters[argument]
        is_annotated = parameter.annotation is not parameter.empty
        hint = parameter.annotation if is_annotated else type(parameter.default)
        types = set(re.findall(r"\w+", str(hint)))
        if "bool" in types:
            return "flag"
        if types & {"str", "Literal"} and not types & {"dict", "Dict", "Mapping"}:
            return "text"
        if "int" in types and "float" not in types:
            return "count"
    return "unknown"


def _code_of(callee: Any) -> Any:
    if isinstance(callee, dict):
        callee = callee["$code"]
    if callee in registry.registered_envs:
        return registry.registered_envs[callee]
    if callee in gymnasium.registry:
        callee = gymnasium.registry[callee].entry_point
    return registry.load(callee) if isinstance(callee, str) else callee
