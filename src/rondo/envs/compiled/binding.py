"""Copies of a user's functions, bound to what they read at this moment.

Numba freezes globals into compiled code, and its cache does not notice when they change. It cannot
read a class's constants or call plain helpers, and it runs `@njit` helpers without checking their
indices. So each function is copied with globals of its own, which also yields a key for the cache.
"""

import dis
import enum
import hashlib
import random
import re
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from rondo.errors import EnvError

_LIBRARIES = {"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator"}
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
_CONSTANTS = bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype, enum.Enum
_VIEWS = "reshape", "ravel", "view", "transpose", "T"
# What Numba compiles without checking indices, and what to write in its place.
_UNCHECKED = {
    "flat": "Use reshape(-1)",
    "take_along_axis": "Use a loop",
    "as_strided": "Use a loop",
    "ctypes": "Use the array itself",
    "carray": "Use an array",
}


class Binder:
    """Copies functions with their globals frozen. `wrap` gets each copy, and may compile it."""

    def __init__(self, wrap: Callable[[FunctionType], Any]) -> None:
        self._wrap, self._bound = wrap, dict[FunctionType, Any]()
        self.copies: list[FunctionType] = []
        self.digest = hashlib.sha256()  # Of all the code and constants that have been bound.

    def bind(self, function: Any) -> Any:
        """The copy of a function. The helpers that it calls are copied too.

        Raises:
            EnvError: it reads something that compiled code cannot, or should not.
        """
        function = function.py_func if is_jitted(function) else function
        if function in self._bound:
            self._note("again", list(self._bound).index(function))
            return self._bound[function]
        code, outer = function.__code__, function.__closure__ or ()
        scope = {"__builtins__": function.__builtins__, "__name__": __name__}
        cells = {name: CellType() for name in code.co_freevars}
        place = f"{code.co_name}() has a default (at {code.co_filename}:{code.co_firstlineno})"
        keywords = (*(function.__kwdefaults__ or {}).items(),)
        defaults, keywords = self._frozen((function.__defaults__, keywords), place)
        copy = FunctionType(code, scope, None, defaults, (*cells.values(),) or None)
        copy.__kwdefaults__ = dict(keywords) or None
        self.copies.append(copy)
        self._bound[function] = self._wrap(copy)

        enclosed = {n: cell.cell_contents for n, cell in zip(cells, outer, strict=True)}
        closure: dict[str, Any] = {}
        for part in _code_objects(code):
            constants = [_stable_repr(each) for each in part.co_consts]
            self._note(part.co_code, constants, part.co_names, part.co_varnames, part.co_argcount)
            for is_global, path, line in _reads(part):
                source, target = (function.__globals__, scope) if is_global else (enclosed, closure)
                place = f"{code.co_name}() uses {'.'.join(path)} (at {code.co_filename}:{line})"
                if path[0] in source:
                    self._follow(source[path[0]], path, target, place)
                elif is_global and path[0] not in function.__builtins__:
                    raise EnvError(f"{place}, which is not defined.")
                elif unchecked := [name for name in path[1:] if name in _UNCHECKED]:
                    raise _unchecked(place, unchecked[0])
        for name, cell in cells.items():
            cell.cell_contents = closure.get(name)
        return self._bound[function]

    def _note(self, *facts: Any) -> None:
        self.digest.update(repr(facts).encode())

    def _follow(self, value: Any, path: list[str], target: dict[str, Any], place: str) -> None:
        """Put into `target` what `path` leads to. A user's class or module becomes a new module,
        with just the attributes that are read."""
        name, *rest = path
        if rest and isinstance(value, type | ModuleType) and not _is_from_library(value):
            _refuse_generator(value, place)
            stand_in = target.setdefault(name, ModuleType(name))
            if isinstance(stand_in, ModuleType) and hasattr(value, rest[0]):
                self._follow(getattr(value, rest[0]), rest, vars(stand_in), place)
            return
        target[name] = self._frozen(value, place)
        if unchecked := [n for n in (getattr(value, "__name__", ""), *rest) if n in _UNCHECKED]:
            raise _unchecked(place, unchecked[0])
        if isinstance(value, ModuleType):
            for attribute in rest:
                value = getattr(value, attribute, None)
                _refuse_generator(value, place)

    def _frozen(self, value: Any, place: str) -> Any:
        _refuse_generator(value, place)
        if isinstance(value, _CONSTANTS):
            self._note(type(value).__name__, value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
            value = np.array(value, order="C")
            value.flags.writeable = False
        elif isinstance(value, tuple):
            self._note(len(value), getattr(value, "_fields", None))
            parts = [self._frozen(part, place) for part in value]
            return getattr(type(value), "_make", tuple)(parts)
        elif is_jitted(value) or (isinstance(value, FunctionType) and not _is_from_library(value)):
            return self.bind(value)
        elif _is_from_library(value) or (
            isinstance(value, type) and issubclass(value, BaseException | tuple)
        ):
            self._note(
                _module_of(value), getattr(value, "__name__", ""), getattr(value, "_fields", "")
            )
        else:
            raise EnvError(
                f"{place}, a {type(value).__name__}. Compiled code can read numbers, strings, "
                "tuples and NumPy arrays, and call plain functions: make it one of those, or pass "
                "its numbers in `params`."
            )
        return value


def require_written_in_place(function: Any, is_helper: bool = False) -> None:
    """Refuse `obs = ...` and `state = np.clip(state, ...)`, which would leave the env's arrays as
    they are. They are the first and the last argument of `function`. A helper may compute with its
    arguments, so there the mistake is to assign to an `obs` or `state` that is never read."""
    code = (function.py_func if is_jitted(function) else function).__code__
    arguments, steps = code.co_varnames[: code.co_argcount], list(dis.get_instructions(code))
    names = {*arguments[:1], *arguments[-1:]}
    if is_helper:
        names = ({"obs", "state"} & {*arguments}) - _variables(steps, "LOAD") - {*code.co_cellvars}
    for index, step in enumerate(steps):
        for name in names & _variables([step], "STORE"):
            line, start = _line(step), index
            while start and _line(steps[start - 1]) >= line:
                start -= 1
            statement, last = steps[start:index], steps[index - 1]
            is_same_memory = (
                last.opname in ("BINARY_SUBSCR", "BINARY_SLICE")
                or (last.opname == "BINARY_OP" and last.argrepr[-1] in "=]")
                or any(each.argval in _VIEWS for each in statement)
            )
            if not is_same_memory or name not in _variables(statement, "LOAD"):
                raise EnvError(
                    f"{code.co_name}() makes a new `{name}` (at {code.co_filename}:{line}), which "
                    f"Rondo would not see. Write into it, as in `{name}[:] = ...`."
                )


def _variables(steps: list[dis.Instruction], verb: str) -> set[str]:
    """The local variables that these instructions LOAD or STORE. One may do two such things."""
    return {
        name
        for step in steps
        for done, name in zip(
            re.findall("(LOAD|STORE)_(?:FAST|DEREF)", step.opname),
            step.argval if isinstance(step.argval, tuple) else [step.argval],
            strict=False,
        )
        if done == verb
    }


def _line(step: dis.Instruction) -> int:
    return (step.positions and step.positions.lineno) or 0


def _module_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return "numpy" if isinstance(value, np.ufunc) else name or ""


def _is_from_library(value: Any) -> bool:
    return _module_of(value).partition(".")[0] in _LIBRARIES


def _refuse_generator(value: Any, place: str) -> None:
    if f"{_module_of(value)}.".startswith(("random.", "numpy.random.")) or isinstance(
        getattr(value, "__self__", value), _GENERATORS
    ):
        raise EnvError(f"{place}, which the episode's seed does not set. Draw from `rng`.")


def _unchecked(place: str, name: str) -> EnvError:
    return EnvError(f"{place}, whose indices Numba cannot check. {_UNCHECKED[name]}.")


def _stable_repr(constant: Any) -> str:
    """A constant of some code, as text that is the same in every process."""
    if isinstance(constant, frozenset):
        return repr(sorted(map(repr, constant)))
    return "code" if isinstance(constant, CodeType) else repr(constant)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the comprehensions and functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _reads(code: CodeType) -> list[tuple[bool, list[str], int | None]]:
    """Each dotted name that it loads: whether that starts with a global, its parts, and its line.
    The first part is empty if the attributes are those of something else."""
    reads: list[tuple[bool, list[str], int | None]] = []
    goes_on = False
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            reads.append((step.opname == "LOAD_GLOBAL", [step.argval], line))
            goes_on = True
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if not goes_on:
                reads.append((False, [""], line))
            reads[-1][1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            goes_on = False
    return reads
