"""Checking the settings that a user gave, and wording every mistake in them."""

import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from rondo import foreign_names
from rondo.config.diff import same
from rondo.config.serialisation import find_unsaved
from rondo.config.settings import ModelSettings, Settings
from rondo.errors import ConfigError, Problem, suggest
from rondo.foreign_names import Translation, advice_on, advice_on_idiom, advice_on_value


def translated(
    changes: Mapping[str, Any],
    declared: Collection[str],
    given: Mapping[str, Any],
    earlier_sources: Mapping[str, str],
    overriding: bool,
) -> Translation:
    """The changes in Rondo's names. Any that would undo what was `given` earlier is refused.

    Two of RLlib's settings can be one in Rondo, and the later must not silently replace the
    earlier. With `overriding`, a change under Rondo's own name may replace it.
    """

    def is_converted(key: str) -> bool:
        return str(key).partition(".")[0] not in declared and foreign_names.is_converted(key)

    translation = foreign_names.translate(changes, declared)
    for name, key in translation.sources.items():
        earlier, value = earlier_sources.get(name, name), translation.settings[name]
        clashes = is_converted(key) or (is_converted(earlier) and not overriding)
        wins = key in (earlier, f"{name}_schedule")
        # A saved config spells out every default, and replacing a default undoes nothing.
        harmless: list[Any] = [value, [], "auto", 1.0]
        if clashes and not wins and not any(same(given.get(name, value), one) for one in harmless):
            advice = advice_on("setting", key if is_converted(key) else earlier)
            translation.refusals[key] = Problem(
                (key,),
                f"{key} would undo {earlier}: both set {name}. Give just one, with all that you "
                f"mean. {advice}",
            )
    return translation


def foreign_advice(algorithm: str, name: str) -> str:
    """What to write for a setting that only RLlib's algorithm of this name has, or nothing."""
    return advice_on("setting", name) or advice_on("setting", f"{algorithm}:{name}")


def unknown_setting(algorithm: str, declared: Iterable[str], name: str) -> Problem:
    """The mistake of naming a setting that an algorithm lacks."""
    if name in ModelSettings.model_fields:
        return Problem((name,), f"{name!r} is a key of model_config: set 'model_config.{name}'.")
    advice = foreign_advice(algorithm, name) or suggest(name, declared)
    return Problem((name,), f"Unknown {algorithm} setting {name!r}. {advice}")


def validated(
    declared: type[Settings], given: dict[str, Any], problems: Iterable[Problem] = ()
) -> Settings:
    """The settings that `given` describes. Raises one ConfigError for `problems` and its own."""
    problems, values = list(problems), dict(given)
    for key, description in find_unsaved(given):
        advice = f"Give it again: overrides={{{key!r}: ...}}, or --set {key}=package.module:name."
        problems.append(Problem(tuple(key.split(".")), f"{key} was {description}. {advice}"))
        values.pop(key.partition(".")[0], None)
    while True:
        try:
            settings = declared(**declared.with_defaults(values))
        except ValidationError as error:
            problems += (_explain(declared, problem) for problem in error.errors())
            raise ConfigError.of(problems) from None
        except ConfigError as error:
            # A validator's ConfigError stops pydantic and names no setting, so find the setting.
            name = next(_failing_alone(declared, values, str(error)), None)
            problems += (
                Problem((name, *key) if name else key, text) for key, text in error.problems
            )
            if type(error) is not ConfigError or name is None:
                error.problems, error.args = problems, ConfigError.of(problems).args
                raise
            del values[name]
            continue
        if problems:
            raise ConfigError.of(problems)
        return settings


def _failing_alone(declared: type[Settings], values: dict[str, Any], message: str) -> Iterator[str]:
    for name, value in values.items():
        try:
            declared(**declared.with_defaults({name: value}))
        except (ConfigError, ValidationError) as error:
            if str(error) == message:
                yield name


def _explain(declared: type[BaseModel], problem: Any) -> Problem:
    path, value = tuple(problem["loc"]), problem["input"]
    key = ".".join(map(str, path))
    if problem["type"] == "extra_forbidden":
        for outer in path[:-1]:
            fields = declared.model_fields.items()
            group = next((f.default for name, f in fields if (f.alias or name) == outer), None)
            declared = type(group) if isinstance(group, BaseModel) else declared
        advice = advice_on("inner key", key) or suggest(path[-1], declared.model_fields)
        return Problem(path, f"Unknown key {key!r}. {advice}")
    is_grid = isinstance(value, dict) and "grid_search" in value
    if is_grid or type(value).__module__.startswith("ray.tune.search"):
        return Problem(path, f"{key} cannot be a search space. {advice_on_idiom('search')}")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if problem["type"] == "model_type":
        reason = "it must be a dict"
    advice = advice_on_value(key, value)
    return Problem(path, f"{key} cannot be {reprlib.repr(value)}: {reason}.{advice}")
