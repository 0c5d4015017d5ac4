"""How `env_config` reaches a class or a factory: as keywords, or as one dict as in RLlib."""

import dis
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from types import CodeType
from typing import Any

from rondo.signatures import signature

_Parameter = inspect.Parameter
_POSITIONAL = _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD
_NAMED = _Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY
_VARIADIC = _Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD
_CONFIG_NAME = re.compile(
    r"(.*_)?(cfg|conf|config|configs|configuration|ctx|context|settings|params|options|opts|args)"
)
_DICT_TYPE = re.compile(r"dict|mapping|EnvContext|EnvConfig", re.IGNORECASE)
_CONTEXT_ATTRIBUTES = {"worker_index", "vector_index", "recreated_worker"}
_WORD_LOADS = "LOAD_CONST", "LOAD_ATTR", "LOAD_METHOD"


def dict_parameter(factory: Callable[..., Any], env_config: Mapping[Any, Any]) -> str | None:
    """The parameter that takes `env_config` as one dict; None if the entries go as keywords.

    Keywords win wherever the factory would read them. Otherwise the first parameter takes the
    dict, unless it looks like an ordinary argument: then a misspelt key must stay an error.
    """
    parameters = _parameters(factory)
    first = next(iter(parameters.values()), None)
    if first is None or first.kind not in _POSITIONAL:
        return None
    if first.name in ("config", "env_config"):
        return first.name
    others = [p for p in parameters.values() if p is not first and p.kind not in _VARIADIC]
    if first.name in env_config or any(p.default is p.empty for p in others):
        return None
    annotation = "" if first.annotation is first.empty else str(first.annotation)
    if annotation and not (_DICT_TYPE.search(annotation) or "Any" in annotation):
        return None

    words = {word for code in _codes(factory) for word in _words(code)}
    wants_context = "EnvContext" in annotation or bool(words & _CONTEXT_ATTRIBUTES)
    is_config = bool(
        _CONFIG_NAME.fullmatch(first.name) or _DICT_TYPE.search(annotation) or wants_context
    )
    unmatched = env_config.keys() - set(keywords_of(factory))
    looks_up_keys = any(key in words for key in unmatched)
    if first.default is first.empty:  # Keywords alone could not make it.
        if is_config or looks_up_keys:
            takes = True
        elif env_config:
            takes = bool(unmatched) and not get_close_matches(first.name, [*map(str, unmatched)])
        else:
            is_creator = isinstance(factory, type) or getattr(factory, "__name__", "") == "<lambda>"
            takes = is_creator or "get" in words or not _reads(factory, first.name)
    elif not (first.default is None or isinstance(first.default, Mapping)):
        takes = False
    elif not env_config:
        takes = first.default is None and wants_context
    else:
        spare = [p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD]
        keywords_do = not unmatched or any(_reads(factory, name) for name in spare)
        takes = not keywords_do and (is_config or looks_up_keys)
    return first.name if takes else None


def spare_parameter(factory: Callable[..., Any], env_config: Mapping[Any, Any]) -> str | None:
    """A first parameter that is named like a config, and that keywords leave at its default."""
    first = next(iter(_parameters(factory).values()), None)
    if first is None or first.kind not in _POSITIONAL or first.name in env_config:
        return None
    return first.name if _CONFIG_NAME.fullmatch(first.name) else None


def keywords_of(factory: Any) -> tuple[str, ...]:
    """The names of the keyword arguments that a factory declares."""
    return tuple(name for name, found in _parameters(factory).items() if found.kind in _NAMED)


def keywords_at(error: BaseException) -> tuple[str, ...]:
    """The keywords of the class that refused one, when a factory only passed **kwargs on."""
    refuser, trace = str(error).partition("(")[0].partition(".")[0], error.__traceback__
    keywords: tuple[str, ...] = ()
    while trace is not None:
        frame = trace.tb_frame
        for candidate in (*frame.f_globals.values(), *frame.f_locals.values()):
            if isinstance(candidate, type) and candidate.__name__ == refuser:
                keywords = keywords_of(candidate)
        trace = trace.tb_next
    return keywords


def _parameters(factory: Any) -> Mapping[str, inspect.Parameter]:
    try:
        # A class's own signature can be that of Generic.__new__, which takes anything.
        if isinstance(factory, type):
            factory = partial(inspect.getattr_static(factory, "__init__"), None)
        return signature(factory).parameters
    except (TypeError, ValueError):
        return {}


def _codes(factory: Any) -> list[CodeType]:
    """The code of a function; for a class, that of each `__init__`, from its own upwards."""
    while isinstance(factory, partial):
        factory = factory.func
    if isinstance(factory, type):
        functions = [vars(base).get("__init__") for base in factory.__mro__]
    else:
        functions = [factory, type(factory).__call__]
    unwrapped = [inspect.unwrap(function) for function in functions if function is not None]
    return [function.__code__ for function in unwrapped if hasattr(function, "__code__")]


def _words(code: CodeType) -> Iterator[str]:
    """The string constants in `code`, and the names of the attributes that it reads."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _words(step.argval)
        elif isinstance(step.argval, str) and step.opname.startswith(_WORD_LOADS):
            yield step.argval


def _reads(factory: Any, name: str) -> bool:
    """Whether the factory's body uses that parameter. True if its code cannot be inspected."""
    codes = _codes(factory)
    if not codes or name in codes[0].co_cellvars or "locals" in codes[0].co_names:
        return True
    return any(
        "LOAD_FAST" in step.opname
        and name in (step.argval if isinstance(step.argval, tuple) else [step.argval])
        for step in dis.get_instructions(codes[0])
    )
