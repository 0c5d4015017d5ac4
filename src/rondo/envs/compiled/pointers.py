"""Addresses in compiled code. Through them one cached kernel serves every compiled env."""

import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, register_model

from rondo.errors import suggest

_WORD = ir.IntType(64)


def _pointer(typing: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


def _call(typing: Any, code: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(_WORD, [_WORD, _WORD]).as_pointer()
        return builder.call(builder.inttoptr(arguments[0], function), arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


def _retyped(typing: Any, address: Any, kind: Any) -> Any:
    return kind.instance_type(address, kind), lambda context, builder, signature, given: given[0]


pointer = intrinsic(_pointer)  # pointer(address, dtype), to index or to give to `numba.carray`.
call = intrinsic(_call)  # call(code, a, b), of the C function on integers at the address `code`.
retyped = intrinsic(_retyped)  # retyped(address, type), between int64 and an `Address`.


class Address(types.Type):  # type: ignore[misc]
    """The Numba type of an object that is nothing but the address of its data."""


class Entries(Address):
    """The Numba type of a Dict observation, laid out as the structured `dtype`. Numba's own records
    do not check the length of an array that is assigned to them."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(f"Dict observation {dtype}")
        self.layout = dtype

    def find(self, key: str) -> tuple[np.dtype[Any], int]:
        """An entry's dtype, with its shape, and its offset."""
        fields: Any = self.layout.fields or {}
        if key not in fields:
            raise TypingError(f"The observation has no entry {key!r}. {suggest(key, fields)}")
        return fields[key][0], fields[key][1]


def address_model(manager: Any, kind: Any) -> Any:
    """How an `Address` is stored."""
    return models.PrimitiveModel(manager, kind, _WORD)


def _get_entry(obs: Any, key: Any) -> Any:
    if not (isinstance(obs, Entries) and isinstance(key, types.StringLiteral)):
        return None
    dtype, offset = obs.find(key.literal_value)
    base, shape = dtype.base, dtype.shape
    if dtype.names:
        inner = Entries(dtype)
        return lambda obs, key: retyped(retyped(obs, types.int64) + offset, inner)
    if not shape:
        return lambda obs, key: pointer(retyped(obs, types.int64) + offset, base)[0]
    return lambda obs, key: numba.carray(pointer(retyped(obs, types.int64) + offset, base), shape)


def _set_entry(obs: Any, key: Any, value: Any) -> Any:
    if not (isinstance(obs, Entries) and isinstance(key, types.StringLiteral)):
        return None
    dtype, offset = obs.find(key.literal_value)
    base, shape = dtype.base, (1, *dtype.shape)

    def assign(obs: Any, key: Any, value: Any) -> None:
        numba.carray(pointer(retyped(obs, types.int64) + offset, base), shape)[0] = value

    return None if dtype.names else assign


register_model(Entries)(address_model)
overload(operator.getitem, prefer_literal=True, strict=False)(_get_entry)
overload(operator.setitem, prefer_literal=True, strict=False)(_set_entry)
