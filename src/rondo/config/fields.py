"""The types that settings are declared with."""

import math
import sys
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, PlainValidator

from rondo import registry
from rondo.errors import ConfigError, about_key


def setting(
    default: Any, section: str, help: str, *, fixed: bool = False, also_in: str = "", **field: Any
) -> Any:
    """A pydantic field for a setting of the builder method `section`.

    `also_in` names a second method that accepts it. A `fixed` setting shapes what is learnt, so it
    cannot change on a trained run.
    """
    notes: dict[str, Any] = {"section": section, "fixed": fixed, "also_in": also_in}
    return Field(default, description=help, json_schema_extra=notes, **field)


def notes_of(declared: type[BaseModel]) -> Mapping[str, Any]:
    """The `section`, `fixed` and `also_in` of each setting, by the name that users write."""
    return _notes_of(declared)


@cache
def _notes_of(declared: Any) -> Mapping[str, Any]:
    undeclared = setting(None, "training", "").json_schema_extra  # For a plain `x: int = 3`.
    return {
        field.alias or name: undeclared | (field.json_schema_extra or {})
        for name, field in declared.model_fields.items()
    }


def number(value: Any) -> float:
    """A finite float, from a Python or NumPy number that is not a bool."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise ValueError("it must be a number")
    exact: Any = value.item() if isinstance(value, np.generic) else value
    if not abs(exact) <= sys.float_info.max:
        raise ValueError("it must be finite")
    return float(value)


def whole(value: Any) -> int:
    """An int, from any number with no fraction, such as 1e5."""
    if not number(value).is_integer():
        raise ValueError("it must be a whole number")
    return int(value)


def flag(value: Any) -> bool:
    """A bool, from Python's or NumPy's."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError("it must be true or false")
    return bool(value)


def as_list(value: Any) -> list[Any]:
    """A list, from any collection but a string or a dict. A set is sorted."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, str | Mapping) or not np.iterable(value):
        raise ValueError("it must be a list")
    return list(value)


def code(value: Any) -> Any:
    """A function or a class, as given or by its 'package.module:name'."""
    found = registry.load(value) if isinstance(value, str) else value
    if not callable(found):
        raise ValueError("it must be a function, a class, or 'package.module:name'")
    return found


def _schedule(value: Any) -> float | list[list[float]]:
    if not isinstance(value, list | tuple):
        if number(value) < 0:
            raise ValueError("it must not be negative")
        return number(value)
    if not value or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in value):
        raise ValueError("a schedule is a list of [step, value] pairs")
    points = [[whole(step), number(level)] for step, level in value]
    if points[0][0] != 0:
        raise ValueError("a schedule must start at step 0")
    if any(later[0] <= earlier[0] for earlier, later in pairwise(points)):
        raise ValueError("a schedule's steps must increase")
    if any(level < 0 for _, level in points):
        raise ValueError("a schedule's values must not be negative")
    return points


def _probabilities(value: Any) -> float | list[list[float]]:
    schedule = _schedule(value)
    if max([level for _, level in schedule] if isinstance(schedule, list) else [schedule]) > 1:
        raise ValueError("it must not be above 1")
    return schedule


def checked(name: str, value: Any, read: Callable[[Any], Any], least: float | None = None) -> Any:
    """A function's argument, parsed by `read` as a setting would be. Raises ConfigError."""
    try:
        if least is not None and read(value) < least:
            raise ValueError(f"it must be at least {least}")
        return read(value)
    except ValueError as error:
        raise ConfigError(f"{name} cannot be {value!r}: {error}.") from None


def connectors(value: Any) -> list[Any]:
    """A list of connectors, each from an instance, a name or {name: arguments}."""
    base = registry.load(f"{registry.CONNECTORS}:Connector")
    instances = []
    for position, entry in enumerate(value if isinstance(value, list | tuple) else [value]):
        if isinstance(entry, str) or (isinstance(entry, Mapping) and len(entry) == 1):
            name, arguments = (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
            path = str(name) if ":" in str(name) else f"{registry.CONNECTORS}:{name}"
            try:
                with about_key(position):
                    entry = registry.load(path)(**(arguments or {}))
            except (TypeError, ArithmeticError) as error:
                # pydantic fails on a message that is not valid Unicode.
                raise ValueError(str(error).encode(errors="replace").decode()) from None
        if not isinstance(entry, base):
            raise ValueError(
                "it must be a list of Connector instances, such as [MeanStdFilter()]. Wrap a "
                "function in ObservationLambda or ActionLambda"
            )
        instances.append(entry)
    return instances


def _cap(value: Any) -> Any:
    return None if isinstance(value, float) and value == math.inf else value


Flag = Annotated[bool, BeforeValidator(flag)]
Count = Annotated[int, Field(ge=0), BeforeValidator(whole)]
Size = Annotated[int, Field(ge=1), BeforeValidator(whole)]
Sizes = Annotated[list[Size], BeforeValidator(as_list)]
Number = Annotated[float, BeforeValidator(number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(number)]
Cap = Annotated[Positive | None, BeforeValidator(_cap)]  # None or infinity switches it off.
Code = Annotated[Any, BeforeValidator(code)]
Connectors = Annotated[list[Any], PlainValidator(connectors)]
Schedule = Annotated[float | list[list[float]], PlainValidator(_schedule)]
Probabilities = Annotated[float | list[list[float]], PlainValidator(_probabilities)]


def value_at(schedule: float | list[list[float]], step: int) -> float:
    """A schedule's value at a step: linear between its points, and constant after the last."""
    if not isinstance(schedule, list):
        return schedule
    for (start, before), (stop, after) in pairwise(schedule):
        if step < stop:
            return before + (after - before) * (step - start) / (stop - start)
    return schedule[-1][1]
