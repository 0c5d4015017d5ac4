"""Checking that one trace of a module is valid for all its calls.

A kernel runs none of the module's Python. So that code may do nothing but compute, and may read
only what can be watched for changes.
"""

import builtins
import dis
import math
import operator
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as torch_modules

from rondo.fused.tracing import Untraceable
from rondo.networks.modes import is_built_in
from rondo.networks.normalisers import ObservationNormaliser

_STANDARD = {
    *(nn.Linear, nn.LayerNorm, nn.LSTMCell, nn.GRUCell, nn.LSTM, nn.GRU, nn.Flatten, nn.Identity),
    *(nn.Tanh, nn.Sigmoid, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.GELU),
    *(nn.Hardtanh, nn.ReLU6, nn.SELU, nn.GLU, nn.PReLU),
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict),
}
# The methods of a user's class that torch or Rondo may call, besides those of any built-in base.
_ENTRIES = {
    *("__call__", "__getattr__", "__getattribute__", "__getitem__", "__iter__", "train", "eval"),
    *("forward", "forward_policy", "forward_value", "initial_state"),
}
_HOOKS = "_forward_pre_hooks _forward_hooks _backward_pre_hooks _backward_hooks"
_HARMLESS = [
    *(torch, nn, nn.functional, math, len, range, zip, enumerate, reversed, sorted, sum, super),
    *(isinstance, dict, list, tuple, int, float, min, max),
]
_CONSTANTS = int, float, np.integer, np.floating, str, slice, torch.dtype, torch.device
_EFFECTS = "STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT", "PUSH_EXC_INFO"
# What differs between acting and learning, and the methods by which modules change.
_MODES = {"training", "is_grad_enabled", "no_grad", "manual_seed", *vars(nn.Module)}
_MODES -= {"forward", "float", "to"}
_ABSENT = object()


class Watch:
    """A record of everything that a trace of `root` relies on, to detect changes to it.

    Attributes:
        has_users_code: whether any part is not built in.

    Raises:
        Untraceable: the module's code may have an effect, or reads what cannot be watched.
    """

    def __init__(self, root: nn.Module) -> None:
        self._parts, self._seen = list(root.modules()), set[Any]()
        self._entries: list[tuple[Mapping[str, Any], str]] = []
        self._cells: list[Any] = []
        self._lists: dict[int, list[Any]] = {}
        self._sized: list[Any] = [
            getattr(torch_modules, f"_global{name}") for name in _HOOKS.split()
        ]
        if any(self._sized):
            raise Untraceable("a hook is registered for all modules")
        self.has_users_code = not all(
            is_built_in(part) or type(part) in (nn.LSTM, nn.GRU, nn.ModuleList)
            for part in self._parts
        )
        for part in self._parts:
            self._vet_part(part)
        for part in filter(_user_classes, self._parts):
            bases = [cls for cls in type(part).__mro__ if cls.__module__.startswith("rondo.")]
            inherited = {name for cls in bases for name in vars(cls) if not name.startswith("__")}
            for name in sorted(_ENTRIES | inherited - {"unroll"}):
                self._vet_attribute(name)
        self._parameters = list(root.parameters())
        if any(parameter.dtype != torch.float32 for parameter in self._parameters):
            raise Untraceable("it has parameters other than float32")
        self._mappings, self._keys = zip(*self._entries, strict=True)
        self.renew()

    def renew(self) -> None:
        """Take the present state as the one that was traced."""
        self._values, self._facts = self._read()

    def _read(self) -> tuple[list[Any], list[Any]]:
        values = [
            mapping.get(key, _ABSENT)
            for mapping, key in zip(self._mappings, self._keys, strict=True)
        ]
        facts = [(p.data_ptr(), p.requires_grad, has_gradient_hooks(p)) for p in self._parameters]
        values += [cell.cell_contents for cell in self._cells]
        values += [entry for entries in self._lists.values() for entry in entries]
        return values, [*map(len, (*self._sized, *self._lists.values())), *facts]

    def holds(self) -> bool:
        """Whether nothing that the trace relied on has changed."""
        values, facts = self._read()
        return facts == self._facts and all(map(operator.is_, values, self._values))

    def _vet_part(self, part: nn.Module) -> None:
        cls, hooks = type(part), [getattr(part, name) for name in _HOOKS.split()]
        if any(type(hook) is not ObservationNormaliser for some in hooks for hook in some.values()):
            raise Untraceable(f"its {cls.__name__} has a hook")
        if cls.__module__.startswith("torch.") and cls not in _STANDARD:
            raise Untraceable(f"no kernel has {cls.__name__}")
        if any(name in vars(part) for name in _ENTRIES):
            raise Untraceable(f"a method of its {cls.__name__} has been replaced")
        self._sized += [*hooks, part._modules, part._parameters]
        settings = ("forward", "activation", *getattr(cls, "__constants__", ()))
        self._entries += [(vars(part), name) for name in settings]
        self._entries += [(vars(cls), "forward")]
        for held in part._modules, part._parameters:
            self._entries += [(held, name) for name in held]

    def _vet_attribute(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        for part in self._parts:
            if name in part._buffers:
                raise Untraceable(f"it reads the buffer `{name}`")
            own = _user_classes(part)
            for mapping in vars(part), *map(vars, own):
                if name in mapping:
                    self._vet_entry(mapping, name)
            if own:  # It may yet get an attribute that hides its class's.
                self._entries.append((vars(part), name))

    def _vet_entry(self, mapping: Mapping[str, Any], name: str) -> None:
        self._entries.append((mapping, name))
        self._vet_value(name, mapping.get(name, getattr(builtins, name, None)))

    def _vet_value(self, name: str, value: Any) -> None:
        value = value.__func__ if isinstance(value, staticmethod) else value
        if value is None or isinstance(value, _CONSTANTS):
            return
        if any(value is known for known in (*_HARMLESS, *self._parts, *map(type, self._parts))):
            return
        if type(value) is list:  # Its entries are watched, so a trace that changes one is stale.
            if id(value) not in self._lists:
                self._lists[id(value)] = value
                self._vet_value(name, tuple(value))
        elif isinstance(value, tuple):
            for entry in value:
                self._vet_value(name, entry)
        elif isinstance(value, FunctionType | BuiltinFunctionType) and _is_torchs(value):
            if value.__name__ in _MODES:
                raise Untraceable(f"it uses `{name}`")
        elif isinstance(value, FunctionType):
            self._vet_function(value)
        else:
            raise Untraceable(
                f"it uses `{name}`, a {type(value).__name__} that may change or have effects"
            )

    def _vet_function(self, function: FunctionType) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cells.append(cell)
            if name != "__class__":  # What `super()` reads.
                self._vet_value(name, cell.cell_contents)
        defaults = (function.__defaults__ or ()), tuple((function.__kwdefaults__ or {}).values())
        self._vet_value(f"a default of {function.__name__}", defaults)
        for instruction in _instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation.startswith(_EFFECTS) or (
                operation == "STORE_DEREF" and name in code.co_freevars
            ):
                raise Untraceable(
                    f"{function.__qualname__} sets an attribute, imports or handles errors"
                )
            if operation == "LOAD_GLOBAL":
                self._vet_entry(function.__globals__, name)
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                if name in _MODES:
                    raise Untraceable(f"{function.__qualname__} uses `{name}`")
                self._vet_attribute(name)


def has_gradient_hooks(parameter: nn.Parameter) -> bool:
    """Whether autograd would call a user's function with its gradient."""
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def _is_torchs(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] in ("torch", "math")


def _user_classes(part: nn.Module) -> list[type]:
    known = "rondo", "torch", "builtins", "typing", "abc"
    return [cls for cls in type(part).__mro__ if cls.__module__.partition(".")[0] not in known]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
