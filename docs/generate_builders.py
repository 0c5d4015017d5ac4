"""Writes rondo/config/typed.pyi from the declarations of the settings. Run it when one changes."""

import inspect
import json
import keyword
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel

from rondo import AlgorithmConfig, PolicySpec, registry
from rondo.compat.rllib import TABLE
from rondo.config.settings import Settings

STUB = Path(__file__).parents[1] / "src" / "rondo" / "config" / "typed.pyi"
HEADER = """\
# Written by `python docs/generate_builders.py`. Edit the declarations, not this file.
# mypy: disable-error-code="assignment, override"
# pyright: reportIncompatibleMethodOverride=false
# ruff: noqa
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

import numpy as np

from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec

Flag: TypeAlias = bool | np.bool_
Number: TypeAlias = float | np.integer[Any] | np.floating[Any]
Whole: TypeAlias = int | Number  # 1e5 is a count too.
Schedule: TypeAlias = Number | Sequence[Sequence[Number]]
Code: TypeAlias = Callable[..., Any] | str
"""

# What each validator takes, which is more than the type that it gives. Any other takes anything.
TAKES = {
    "number": "Number",
    "whole": "Whole",
    "flag": "Flag",
    "code": "Code",
    "_env": "Code",
    "_schedule": "Schedule",
    "_probabilities": "Schedule",
    "_fragment_length": 'Whole | Literal["auto"]',
    "_runner_count": 'Whole | Literal["auto"]',
    "_cap": "Number | None",
    "path_text": "str | PathLike[str]",
    "as_policies": "Iterable[str] | Mapping[str, PolicySpec | Mapping[str, Any] | None]",
}
PLAIN = {bool: "bool", int: "int", float: "float", str: "str", NoneType: "None"}
PLAIN[PolicySpec] = "PolicySpec"
POSITIONAL = {"environment": "env", "callbacks": "callbacks_class"}
NONE_IS_EMPTY = "env_config", "model_config"


class Setting(NamedTuple):
    """A setting as the stub spells it."""

    name: str
    sections: tuple[str, ...]
    takes: str
    reads_as: str
    help: str
    declared_by: str


def type_of(annotation: Any, metadata: Iterable[Any] = (), *, given: bool) -> str:
    """The type of the values that may be `given` for a setting, or else that it reads as."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_of(arguments[0], [*arguments[1:], *metadata], given=given)
    validators = [n.func for n in metadata if hasattr(n, "func") and type(n) is not AfterValidator]
    if given and validators:
        if (name := getattr(validators[-1], "__name__", "")) == "as_list":
            return f"Iterable[{type_of(arguments[0], given=True)}]"
        return TAKES.get(name, "Any")
    inner = [type_of(argument, given=given) for argument in arguments]
    if origin in (Union, UnionType):
        return "Any" if "Any" in inner else " | ".join(inner)
    if origin is Literal:
        return f"Literal[{', '.join(map(literal, arguments))}]"
    if origin in (list, dict):
        container = {list: "Sequence", dict: "Mapping"}[origin] if given else origin.__name__
        return f"{container}[{', '.join(inner)}]"
    if is_group(annotation):
        # Editors complete the keys of the first; the second is for a dict in a variable.
        return f"{annotation.__name__}Keys | Mapping[str, Any]" if given else "dict[str, Any]"
    return PLAIN.get(annotation, "Any")


def literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


def is_group(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def settings_of(declared: type[BaseModel]) -> Iterator[Setting]:
    for attribute, field in declared.model_fields.items():
        name, notes = field.alias or attribute, field.json_schema_extra
        takes = type_of(field.annotation, field.metadata, given=True)
        bases = [base for base in declared.__mro__ if attribute in inspect.get_annotations(base)]
        yield Setting(
            name,
            tuple(filter(None, [notes["section"], notes["also_in"]])),
            f"{takes} | None" if name in NONE_IS_EMPTY else takes,
            type_of(field.annotation, given=False),
            field.description,
            bases[-1].__name__.removesuffix("Settings"),
        )


def member(name: str, annotation: str, help: str) -> list[str]:
    return [] if keyword.iskeyword(name) else [f"{name}: {annotation}", docstring(help)]


def docstring(text: str) -> str:
    return f'"""{text}"""' if "\\" not in text and text[-1] != '"' else repr(text)


def block(name: str, bases: Iterable[str], body: list[str]) -> str:
    head = f"class {name}({', '.join(bases)}):".replace("()", "")
    return "\n".join([head, *(f"    {line}" for line in body)]) if body else f"{head} ..."


def keywords(name: str, bases: list[str], settings: Iterable[Setting]) -> str:
    body = [line for one in settings for line in member(one.name, one.takes, one.help)]
    return block(name, [*bases, "total=False"], body)


def reads(settings: Iterable[Setting]) -> list[str]:
    return [line for one in settings for line in member(one.name, one.reads_as, one.help)]


def method(section: str, keys: str, first: str = "") -> list[str]:
    help = inspect.getdoc(getattr(AlgorithmConfig, section)).splitlines()[0]
    head = f"def {section}(self, {first}**settings: Unpack[{keys}]) -> Self:"
    return [head, f"    {docstring(help)}"]


def title(section: str) -> str:
    return section.title().replace("_", "")


def rllibs(known: dict[str, Setting]) -> tuple[list[Setting], list[Setting]]:
    """RLlib's accepted settings, which every builder method takes: the renamed, and the rest."""
    renamed, others = [], []
    for entry in TABLE:
        if entry.kind != "setting" or entry.adapter is None:
            continue
        for name in entry.names.split():
            if target := known.get(entry.renamed_to):
                renamed.append(target._replace(name=name, help=f"RLlib's `{target.name}`."))
            elif name not in known:
                others.append(Setting(name, (), "Any", "Any", f"RLlib's. {entry.advice}.", ""))
    return renamed, others


def shared_builder(shared: list[Setting], known: dict[str, Setting]) -> Iterator[str]:
    """The settings that every algorithm has, and the builder methods that take them."""
    renamed, others = rllibs(known)
    yield keywords("RLlibKeys", ["TypedDict"], renamed + others)
    body = ["__getattr__: None  # type: ignore[misc]  # So that a misspelt attribute is an error."]
    body += reads(shared)
    body += [
        f"{one.name}: {one.reads_as}"
        for one in renamed
        if not keyword.iskeyword(one.name) and not hasattr(AlgorithmConfig, one.name)
    ]
    for section in dict.fromkeys(s for one in [*shared, *known.values()] for s in one.sections):
        keys = {one.name: one for one in shared if section in one.sections}
        first = keys.pop(POSITIONAL.get(section), None)
        if section == "callbacks":
            hooks = [one._replace(name=n.removeprefix("callbacks_")) for n, one in keys.items()]
            yield keywords("CallbacksKeys", ["TypedDict"], hooks)
        else:
            yield keywords(f"{title(section)}Keys", ["RLlibKeys"], keys.values())
        leading = f"{first.name}: {first.takes} = ..., " if first else ""
        body += method(section, f"{title(section)}Keys", leading)
    for entry in TABLE:
        if entry.kind == "config method" and entry.adapter is not None:
            _, *parameters = inspect.signature(entry.adapter).parameters.values()
            signature = inspect.Signature([p.replace(annotation=Any) for p in parameters])
            listed = str(signature)[1:-1].replace("typing.", "")
            returns = "Any" if entry.names == "get" else "Self"
            body += [f"def {entry.names}(self, {listed}) -> {returns}:"]
            body += ["    " + docstring(f"RLlib's. In Rondo: {entry.advice}.")]
    yield block("SharedBuilder", ["AlgorithmConfig"], body)


def algorithm_builders(further: dict[str, list[Setting]]) -> Iterator[str]:
    """Each algorithm's further settings. Those that several have are written once, as a base."""
    by_users: dict[tuple[tuple[str, ...], str], list[Setting]] = {}
    for one in dict.fromkeys(one for settings in further.values() for one in settings):
        users = tuple(algorithm for algorithm in further if one in further[algorithm])
        by_users.setdefault((users, one.declared_by), []).append(one)
    bases: dict[str, list[str]] = {algorithm: [] for algorithm in further}
    keys: dict[str, dict[str, list[str]]] = {algorithm: {} for algorithm in further}
    taken: set[str] = set()
    for (users, declared_by), settings in by_users.items():
        name = f"_{declared_by}"
        while name in taken:
            name += "_"
        taken.add(name)
        yield block(name, [], reads(settings))
        for algorithm in users:
            bases[algorithm].append(name)
        for section in dict.fromkeys(s for one in settings for s in one.sections):
            inside = [one for one in settings if section in one.sections]
            yield keywords(f"{name}{title(section)}", ["TypedDict"], inside)
            for algorithm in users:
                keys[algorithm].setdefault(section, []).append(f"{name}{title(section)}")
    for algorithm in further:
        body = []
        for section, groups in keys[algorithm].items():
            name = f"{algorithm}{title(section)}Keys"
            yield block(name, [*groups, f"{title(section)}Keys"], [])
            body += method(section, name, "env: Any = ..., " if section == "environment" else "")
        yield block(f"{algorithm}Builder", [*bases[algorithm], "SharedBuilder"], body)


def render() -> str:
    configs = [registry.algorithm_config_class(name) for name in registry.ALGORITHMS]
    declared = {c.algorithm: c.settings_class for c in configs if c.__module__.startswith("rondo.")}
    shared = list(settings_of(Settings))
    shared_names = {one.name for one in shared}
    further = {
        algorithm: [one for one in settings_of(settings) if one.name not in shared_names]
        for algorithm, settings in declared.items()
    }
    known = {one.name: one for settings in [shared, *further.values()] for one in settings}
    annotations = [f.annotation for one in declared.values() for f in one.model_fields.values()]
    parts = [
        keywords(f"{group.__name__}Keys", ["TypedDict"], settings_of(group))
        for group in dict.fromkeys(filter(is_group, annotations))
    ]
    parts += [*shared_builder(shared, known), *algorithm_builders(further)]
    return "\n\n".join([HEADER.rstrip(), *parts]) + "\n"


if __name__ == "__main__":
    STUB.write_text(render(), encoding="utf-8")
