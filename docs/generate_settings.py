"""Writes settings.md from the declarations of the settings. Run it when one changes."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rondo import registry
from rondo.config import fields
from rondo.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Written by `python docs/generate_settings.py`. Edit the declarations, not this page. -->

Each setting is a keyword of one builder method, and a key of the [flat form](training.md#configs)
that YAML, `--set` and `overrides` take. Values are shown as in YAML, where `null` is `None`.

- A *schedule* is a number or [`[[step, value], ...]`](training.md#schedules).
- *Code* is a class or a function, or `package.module:name`.
- In `.callbacks()`, a hook's keyword has no `callbacks_` in front.
- A **fixed** setting [cannot change](resuming.md#what-cannot-change) on a trained run."""

_NAMES = {bool: "bool", int: "integer", float: "number", str: "string", NoneType: "null"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_BY_VALIDATOR = {
    get_args(alias)[1].func: name
    for alias, name in [
        (fields.Schedule, "schedule ≥ 0"),
        (fields.Probabilities, "schedule ≥ 0, ≤ 1"),
        (fields.Connectors, "list of connectors"),
        (fields.Code, "code"),
    ]
}

Fields = dict[str, FieldInfo]


def fields_of(declared: type[BaseModel]) -> Fields:
    return {field.alias or name: field for name, field in declared.model_fields.items()}


def notes_of(field: FieldInfo) -> dict[str, Any]:
    assert isinstance(field.json_schema_extra, dict)
    return field.json_schema_extra


def kind(annotation: Any, metadata: Iterable[Any] = ()) -> str:
    """A type and its range, in words."""
    notes = [inner for note in metadata for inner in getattr(note, "metadata", [note])]
    origin, arguments = get_origin(annotation), get_args(annotation)
    for note in notes:
        if name := _BY_VALIDATOR.get(getattr(note, "func", None)):
            return name
    if origin is Annotated:
        return kind(arguments[0], [*notes, *arguments[1:]])
    if origin in (Union, UnionType):
        return " or ".join(map(kind, arguments))
    if origin is Literal:
        return ", ".join(f"`{option}`" for option in arguments)
    if origin is list:
        return "list" if arguments[0] is Any else f"list of {kind(arguments[0])}"
    if origin is dict:
        return "dict"
    bounds = [
        f"{sign} {getattr(note, bound)}"
        for note in notes
        for bound, sign in _BOUNDS.items()
        if hasattr(note, bound)
    ]
    return f"{_NAMES.get(annotation, 'any')} {', '.join(bounds)}".strip()


def shown(value: Any) -> str:
    return f"`{json.dumps(value)}`"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines])


def settings_table(declared: Fields, defaults: Mapping[str, Any]) -> str:
    def row(name: str, field: FieldInfo) -> list[str]:
        meaning = f"{field.description}{' **Fixed.**' * notes_of(field)['fixed']}"
        if isinstance(field.default, BaseModel):
            return [f"`{name}`", "dict", f"[its keys](#{name})", meaning]
        default = shown(defaults.get(name, field.default))
        return [f"`{name}`", kind(field.annotation, field.metadata), default, meaning]

    header = ["Setting", "Type", "Default", "Meaning"]
    return table(header, (row(name, field) for name, field in declared.items()))


def sections(declared: Fields, defaults: Mapping[str, Any]) -> list[str]:
    by_method: dict[str, Fields] = {}
    for name, field in declared.items():
        by_method.setdefault(notes_of(field)["section"], {})[name] = field
    return [
        f"### `.{method}()`\n\n{settings_table(own, defaults)}" for method, own in by_method.items()
    ]


def differing_defaults(declared: Fields, defaults: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for name, field in declared.items():
        if isinstance(field.default, BaseModel):
            inner = differing_defaults(fields_of(type(field.default)), defaults[name])
            rows += [[f"{name}.{key}", value] for key, value in inner]
        elif defaults[name] != field.default:
            rows.append([name, shown(defaults[name])])
    return rows


def render() -> str:
    shared, groups = fields_of(Settings), dict[str, Fields]()
    links = ", ".join(f"[{name}](#{name.lower()})" for name in registry.ALGORITHMS)
    parts = [INTRODUCTION, "## Shared settings"]
    parts += [f"Each algorithm adds its own, and may change these defaults: {links}."]
    parts += sections(shared, {})
    for algorithm in registry.ALGORITHMS:
        config = registry.algorithm_config_class(algorithm)()
        declared, defaults = fields_of(config.settings_class), config.to_dict()
        nested = {k: f for k, f in declared.items() if isinstance(f.default, BaseModel)}
        for name, field in nested.items():
            groups[name] = groups.get(name, {}) | fields_of(type(field.default))
        parts.append(f"## {algorithm}")
        if rows := differing_defaults(shared | nested, defaults):
            header = ["Shared setting", f"{algorithm}'s default"]
            parts.append(table(header, ([f"`{key}`", value] for key, value in rows)))
        parts += sections({k: f for k, f in declared.items() if k not in shared}, defaults)
    for name, keys in groups.items():
        parts += [f"## `{name}`", settings_table(keys, {})]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
