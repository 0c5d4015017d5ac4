"""Reading a pickle as data.

`pickle.Unpickler` calls whatever `find_class` returns, sizes buffers as the file tells it to, and
hashes keys of any depth. So this walks the opcodes itself and calls nothing that a file names.
The allow-list is the containers, `OrderedDict`, and NumPy's numbers; all else is an inert `Stub`.
"""

import base64
import io
import math
import pickletools
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from rondo.maths.trees import Array

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|UNICODE|STRING|BYTES|BYTEARRAY)[1248]?")
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_NUMERIC = re.compile(r"b1|[iu][1248]|f[248]")


@dataclass(eq=False, repr=False)
class Stub:
    """A global that a pickle names; or, with `args`, what calling it would have given."""

    module: str
    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None

    def is_from(self, package: str, *names: str) -> bool:
        """Whether it stands for one of the named classes of a package."""
        return f"{self.module}.".startswith(f"{package}.") and self.name in names


def name_of(value: Any) -> str:
    """A short name of an unpickled value for a message, with control codes escaped."""
    if isinstance(value, Stub):
        # cloudpickle stores a script's own class by value, with its name among the arguments.
        by_value = value.name == "_make_skeleton_class" and value.args
        names = [arg for arg in value.args or () if by_value and isinstance(arg, str)]
        return ascii([*names, value.name][0][:100])[1:-1]
    if value is None or isinstance(value, str | bool | float):
        return repr(value[:100] if isinstance(value, str) else value)
    return str(value) if isinstance(value, int) and abs(value) < 2**64 else type(value).__name__


def unpickle(content: bytes) -> Any:
    stack: list[Any] = []
    outer: list[list[Any]] = []  # The stacks that marks have set aside.
    memo: dict[int, Any] = {}
    for opcode, argument, _ in pickletools.genops(content):
        code: str = opcode.name
        marked: list[Any] = []
        if pickletools.markobject in opcode.stack_before:
            marked, stack = stack, outer.pop()
        match code:
            case "PROTO" | "FRAME" | "POP_MARK" | "READONLY_BUFFER" | "STOP":
                pass
            case "MARK":
                outer.append(stack)
                stack = []
            case "POP":
                stack.pop()
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[int(argument or 0)])
            case "EMPTY_LIST" | "LIST" | "EMPTY_SET" | "FROZENSET":  # A list hashes nothing.
                stack.append(marked)
            case "EMPTY_DICT" | "DICT":
                stack.append(_filled({}, marked))
            case "TUPLE":
                stack.append(tuple(marked))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = _take(stack, 1) if code == "APPEND" else marked
                if not isinstance(stack[-1], Stub):
                    list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = _take(stack, 2) if code == "SETITEM" else marked
                if not isinstance(stack[-1], Stub):
                    _filled(stack[-1], items)
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = _take(stack, 2) if argument is None else argument.split(" ", 1)
                if not (isinstance(module, str) and isinstance(name, str)):
                    raise ValueError("a global has no name")
                stack.append(Stub(module, name))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(_called(*_take(stack, 3 if code == "NEWOBJ_EX" else 2)[:2]))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Stub):
                    stack[-1].state = state
            case _ if code in _TUPLE_SIZES:
                stack.append(tuple(_take(stack, _TUPLE_SIZES[code])))
            case _ if code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            case _ if _LITERAL.fullmatch(code):
                stack.append(argument)
            case _:
                raise ValueError(f"it uses the opcode {code}, which RLlib does not write")
    return stack.pop()


def _take(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _filled(target: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    for key, value in zip(items[::2], items[1::2], strict=True):
        # Hashing nested tuples can take for ever, or overflow the C stack.
        plain = key is None or isinstance(key, str | int | float | bytes | Stub)
        dict.__setitem__(target, key if plain else Stub("builtins", type(key).__name__), value)
    return target


def _called(function: Any, args: Any) -> Any:
    if not (isinstance(function, Stub) and isinstance(args, tuple)):
        raise ValueError("it calls what cannot be called")
    if function.is_from("collections", "OrderedDict") and not args:
        return {}
    if function.is_from("numpy", "scalar") and _is_numeric(args[0]):
        return _from_bytes(args[1], as_dtype(args[0]), ()).item()
    return Stub(function.module, function.name, args)


def _is_numeric(dtype: Any) -> bool:
    named = isinstance(dtype, Stub) and dtype.is_from("numpy", "dtype") and dtype.args
    return bool(named and isinstance(dtype.args[0], str) and _NUMERIC.fullmatch(dtype.args[0]))


def as_dtype(dtype: Any) -> np.dtype[Any]:
    if not _is_numeric(dtype):
        raise ValueError("an array holds other things than numbers")
    plain: np.dtype[Any] = np.dtype(dtype.args[0])
    return plain.newbyteorder(">") if dtype.state and dtype.state[1] == ">" else plain


def as_array(value: Any) -> Array:
    """The array that a stub stands for. It is made of the file's bytes, so is no larger than it."""
    if isinstance(value, Stub) and value.is_from("numpy", "_frombuffer") and value.args:
        content, dtype, shape, order = value.args
        fortran = order == "F"
    elif isinstance(value, Stub) and value.is_from("numpy", "_reconstruct"):
        _, shape, dtype, fortran, content = value.state
    else:
        raise ValueError(f"it holds {name_of(value)} where an array belongs")
    return _from_bytes(content, as_dtype(dtype), shape, fortran)


def _from_bytes(content: Any, dtype: np.dtype[Any], shape: Any, fortran: bool = False) -> Array:
    if not all(isinstance(side, int) and side >= 0 for side in shape):
        raise ValueError("an array has no shape")
    array = np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def unpack_statistic(text: str, shape: tuple[int, ...]) -> Array:
    """A filter's array, which is base64 of zlib of an .npy file. No more is inflated than an
    array of `shape` can need."""
    most = 8 * math.prod(shape) + 1024
    inflater = zlib.decompressobj()
    file = io.BytesIO(inflater.decompress(base64.b64decode(text), most))
    if not inflater.eof:
        raise ValueError(f"a statistic is cut short, or is too large for the shape {shape}")
    np.lib.format.read_magic(file)
    found, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if found != shape or dtype.kind != "f":
        raise ValueError(f"a statistic is not an array of floats with the shape {shape}")
    return _from_bytes(file.read(), dtype, shape, fortran)
