"""A SIMD register as a Numba type. Kernels keep one row of a batch in each of its lanes.

Vectors have `+ - * / < > ==`, with each other and with numbers. A comparison gives ones and zeros.
Pointers are unchecked, and do not keep their arrays alive.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from rondo.maths.compiling import Function

_features = numba.config.CPU_FEATURES
if _features is None:
    _features = llvmlite.binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _features else 8

Vector: TypeAlias = Any
Pointer: TypeAlias = Any
FLOATS, _WORDS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
_STRICT = ("contract",)  # Without a flag of its own, an instruction would be free to reassociate.


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR, POINTER = _VectorType("vector"), types.CPointer(types.float32)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def inlined(function: Function) -> Function:
    """A function of vectors, which is compiled into its callers so that they stay in registers."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.njit(forceinline=True, **options)(function)  # type: ignore[no-any-return]


def returning(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function for kernels of one that takes an LLVM builder and its arguments' values.
    An array arrives as a pointer, and an integer as 64 bits."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def lowered(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Number):
                    plain = types.int64 if isinstance(kind, types.Integer) else types.float32
                    return context.cast(builder, value, kind, plain)
                return value

            value = emit(builder, *map(lowered, signature.args, values))
            return context.get_dummy_value() if result is types.none else value

        def declared(*arguments: Any) -> Any:
            raise TypeError(f"Only a kernel can call {emit.__name__}.")

        class Typing(AbstractTemplate):  # type: ignore[misc]
            def generic(self, kinds: Any, keywords: Any) -> Any:
                return result(*kinds)

        Typing.key = declared
        infer_global(declared, types.Function(Typing))
        lower_builtin(declared, types.VarArg(types.Any))(generate)
        return declared

    return decorate


def shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """LLVM's choice of lanes from two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def spread(builder: Any, value: Any) -> Any:
    """An LLVM number in every lane. A vector stays as it is."""
    if value.type == FLOATS:
        return value
    if value.type != FLOATS.element:
        value = builder.sitofp(value, FLOATS.element)
    one = builder.insert_element(FLOATS(None), value, ir.IntType(32)(0))
    return shuffled(builder, one, one, [0] * LANES)


def call(builder: Any, name: str, *values: Any) -> Any:
    """One of LLVM's functions of vectors."""
    form = ir.FunctionType(FLOATS, [FLOATS] * len(values))
    function = cgutils.get_or_insert_function(builder.module, form, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, fastmath=_STRICT)


def place(builder: Any, pointer: Any, index: Any) -> Any:
    """The LLVM address of the vector with this index."""
    return builder.gep(builder.bitcast(pointer, FLOATS.as_pointer()), [index])


def _define(operators: list[Any], emit: Callable[..., Any]) -> None:
    def typer(left, right):  # type: ignore[no-untyped-def]
        fit = all(kind == VECTOR or isinstance(kind, types.Number) for kind in (left, right))
        return VECTOR if fit and VECTOR in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value if kind == VECTOR else context.cast(builder, value, kind, types.float32)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *(spread(builder, operand) for operand in operands))

    for one in operators:
        type_callable(one)(lambda context: typer)
        for kinds in (VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR):
            lower_builtin(one, *kinds)(generate)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_STRICT)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(
        builder.fcmp_ordered(sign, a, b, "", _STRICT), FLOATS
    )


_define([operator.add, operator.iadd], _arithmetic("fadd"))
_define([operator.sub, operator.isub], _arithmetic("fsub"))
_define([operator.mul, operator.imul], _arithmetic("fmul"))
_define([operator.truediv], _arithmetic("fdiv"))
_define([operator.lt], _comparison("<"))
_define([operator.gt], _comparison(">"))
_define([operator.eq], _comparison("=="))


@returning(VECTOR)
def full(builder: Any, number: Any) -> Any:
    """The number in every lane."""
    return spread(builder, number)


@returning(VECTOR)
def where(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where the condition is not 0, and `no` in the others."""
    holds = builder.fcmp_ordered("!=", condition, FLOATS(None), "", _STRICT)
    return builder.select(holds, spread(builder, yes), spread(builder, no))


@returning(VECTOR)
def sqrt(builder: Any, vector: Any) -> Any:
    """Each lane's square root."""
    return call(builder, "sqrt", vector)


@returning(VECTOR)
def log(builder: Any, vector: Any) -> Any:
    """Each lane's natural logarithm."""
    return call(builder, "log", vector)


@returning(VECTOR)
def to_exponent(builder: Any, vector: Any) -> Any:
    """The floats whose exponent bits are the lowest bits of these."""
    return builder.bitcast(
        builder.shl(builder.bitcast(vector, _WORDS), _WORDS([23] * LANES)), FLOATS
    )


@returning(types.float32)
def lane(builder: Any, vector: Any, index: Any) -> Any:
    """The number in one lane."""
    return builder.extract_element(vector, index)


@returning(types.float32)
def total(builder: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    while (half := vector.type.count // 2) > 0:
        parts = (shuffled(builder, vector, vector, [*range(i, i + half)]) for i in (0, half))
        vector = builder.fadd(*parts, flags=_STRICT)
    return builder.extract_element(vector, ir.IntType(32)(0))


@returning(POINTER)
def at(builder: Any, floats: Any, index: Any) -> Any:
    """A pointer to one number of a contiguous float32 array, or to one after another pointer."""
    return builder.gep(floats, [index])


@returning(POINTER)
def aligned(builder: Any, floats: Any) -> Any:
    """A pointer to the first cache line that starts in an array, at most 16 numbers in."""
    word = ir.IntType(64)
    skipped = builder.and_(builder.neg(builder.ptrtoint(floats, word)), word(63))
    return builder.gep(floats, [builder.lshr(skipped, word(2))])


@returning(VECTOR)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    """The vector with this index."""
    return builder.load(place(builder, pointer, index), align=4)


@returning(types.none)
def store(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    """Write the vector with this index."""
    builder.store(spread(builder, vector), place(builder, pointer, index), align=4)


@returning(types.none)
def add_to(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    """Add to the vector with this index."""
    address = place(builder, pointer, index)
    summed = builder.fadd(builder.load(address, align=4), vector, flags=_STRICT)
    builder.store(summed, address, align=4)


@returning(types.none)
def call_at(builder: Any, address: Any, *arguments: Any) -> None:
    """Call the C function at an address, which must take just these types."""
    form = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, form.as_pointer()), arguments)
