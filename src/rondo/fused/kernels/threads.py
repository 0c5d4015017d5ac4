"""Sharing a kernel's work between threads.

A minibatch takes less time than Python or the operating system needs to wake a thread. So for the
length of an update, helpers wait in compiled code, watching a *board* on which kernels post jobs.
The posting thread takes parts of the job too, so it never depends on a helper turning up.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from rondo.fused.kernels.vectors import call_at, returning
from rondo.maths.compiling import helper, kernel

MOST_THREADS = 8
# A board's entries. `_LEFT` counts the parts that no thread has taken, and is -1 once it is closed.
_LEFT, _DONE, _TASK, _ARGUMENTS, THREADS = range(5)
_INT = ir.IntType(64)
_TASK_FORM = ir.FunctionType(ir.VoidType(), [_INT] * 3)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

ALONE = np.array([0, 0, 0, 0, 1])  # A board that no helper watches, and that is never written.
_board = ContextVar("board", default=ALONE)
_helpers = ThreadPoolExecutor(MOST_THREADS - 1, "rondo-kernels")


def current_board() -> NDArray[Any]:
    """The board on which this thread's kernels post their jobs."""
    return _board.get()


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """A block in which the kernels that this thread calls use up to `count` threads."""
    board = ALONE.copy()
    board[THREADS] = min(count, MOST_THREADS)
    token = _board.set(board)
    try:
        _help(ALONE, 0)  # Compiled here, where an error is seen.
        with suppress(RuntimeError):  # The pool takes no work once the main thread has ended.
            for worker in range(1, board[THREADS]):
                _helpers.submit(_help, board, worker)
        yield
    finally:
        board[_LEFT] = -1
        _board.reset(token)


@returning(types.int64)
def _read(builder: Any, board: Any, entry: Any) -> Any:
    return builder.load_atomic(builder.gep(board, [entry]), "acquire", 8)


@returning(types.none)
def _add(builder: Any, board: Any, entry: Any, amount: Any) -> None:
    builder.atomic_rmw("add", builder.gep(board, [entry]), amount, "acq_rel")


@returning(types.boolean)
def _take_part(builder: Any, board: Any, left: Any) -> Any:
    address, fewer = builder.gep(board, [_INT(_LEFT)]), builder.sub(left, _INT(1))
    return builder.extract_value(builder.cmpxchg(address, left, fewer, "acq_rel", "acquire"), 1)


@returning(types.none)
def _give_way(builder: Any) -> None:
    form = ir.FunctionType(ir.IntType(32), [])
    builder.call(cgutils.get_or_insert_function(builder.module, form, _YIELD), [])


@intrinsic  # type: ignore[untyped-decorator]
def job_of(typing: Any, task: Any, arguments: Any) -> Any:
    """The addresses of a helper function and of a tuple for it, which last as long as the caller.
    It is called as `task(arguments, part, worker)`, and must not raise."""
    kinds = arguments, types.int64, types.int64
    task.dispatcher.compile(kinds)
    compiled = task.dispatcher.overloads[kinds]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
        held = cgutils.alloca_once_value(builder, values[1])
        entry = ir.Function(builder.module, _TASK_FORM, builder.module.get_unique_name("task"))
        entry.linkage, inner = "internal", ir.IRBuilder(entry.append_basic_block())
        given = [inner.load(inner.inttoptr(entry.args[0], held.type)), *entry.args[1:]]
        callee = context.declare_function(builder.module, compiled.fndesc)
        context.call_conv.call_function(inner, callee, types.none, kinds, given)
        inner.ret_void()
        addresses = [builder.ptrtoint(pointer, _INT) for pointer in (entry, held)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(task, arguments), generate


@helper
def _work(board: NDArray[Any], worker: int) -> int:
    while True:
        left: int = _read(board, _LEFT)
        if left <= 0:
            return left
        if _take_part(board, left):  # The job cannot change until this part is done.
            call_at(_read(board, _TASK), _read(board, _ARGUMENTS), left - 1, worker)
            _add(board, _DONE, 1)


@kernel
def _help(board: NDArray[Any], worker: int) -> None:
    while worker and _work(board, worker) == 0:
        _give_way()


@helper
def share(board: NDArray[Any], job: tuple[int, int], parts: int, arguments: Any) -> None:
    """Run each part of a job once, on any of the board's threads, and wait for all. Numba frees
    an array after its last use, so the job's `arguments` are passed to keep theirs alive."""
    if board[THREADS] == 1 or parts == 1:
        for part in range(parts):
            call_at(job[0], job[1], part, 0)
    else:
        board[_DONE], board[_TASK], board[_ARGUMENTS] = 0, job[0], job[1]
        _add(board, _LEFT, parts)
        _work(board, 0)
        while _read(board, _DONE) < parts:
            _give_way()
