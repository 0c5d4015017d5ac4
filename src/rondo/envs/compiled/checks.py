"""How users' functions are compiled: with the checks that Numba's `boundscheck` leaves out.

In `a += b` and `np.add(a, b, out)` Numba loops over the array that is written to, and reads past
the end of a shorter operand. And it compiles an inner function that is passed on with no checks.
"""

import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import MakeFunctionToJitFunction
from numba.extending import is_jitted

from rondo.maths.trees import Array


def checked(function: Any) -> Any:
    """`function`, to be compiled with all checks when compiled code calls it."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, boundscheck=True, pipeline_class=_Compiler, **options)


def _require_fit(source: Array, target: Array) -> None:
    for axis in range(1, source.ndim + 1):
        size = source.shape[-axis]
        if axis > target.ndim or (size != 1 and size != target.shape[-axis]):
            raise ValueError("an operand does not have the shape of the array that is written to")


class _Lower(Lower):  # type: ignore[misc]
    def lower_expr(self, resty: Any, expr: Any) -> Any:
        operands, targets = self._operands(expr)
        for pair in [(source, target) for target in targets for source in operands]:
            kinds = [self.typeof(each.name) for each in pair]
            if all(isinstance(kind, types.Array) and kind.ndim for kind in kinds):
                arrays = [self.loadvar(each.name) for each in pair]
                self.context.compile_internal(
                    self.builder, _require_fit, types.none(*kinds), arrays
                )
        return super().lower_expr(resty, expr)

    def _operands(self, expr: Any) -> tuple[list[Any], list[Any]]:
        """The variables of an elementwise operation, and those of them that it writes to."""
        if expr.op == "inplace_binop" and expr.fn is not operator.imatmul:
            return [expr.rhs], [expr.lhs]
        if expr.op == "call":
            ufunc = getattr(self.typeof(expr.func.name), "typing_key", None)
            if isinstance(ufunc, np.ufunc) and ufunc.signature is None:
                operands = [*expr.args, *dict(expr.kws).values()]
                return operands, operands[ufunc.nin :]
        return [], []


class _Lowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "rondo_lowering", _Lower


class _InnerFunctions(FunctionPass):  # type: ignore[misc]
    _name = "rondo_inner_functions"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for read in (statement.value for statement in block.find_insts(ir.Assign)):
                is_function = isinstance(read, ir.Global) and is_jitted(read.value)
                if is_function and not read.value.targetoptions.get("boundscheck"):
                    read.value = checked(read.value.py_func)
        return True


for _pass in _Lowering, _InnerFunctions:
    register_pass(mutates_CFG=True, analysis_only=False)(_pass)


class _Compiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.add_pass_after(_InnerFunctions, MakeFunctionToJitFunction)
        pipeline.finalize()
        return [pipeline]
