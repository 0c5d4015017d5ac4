"""From a user's two functions to one C function of a block, which is cached on disk."""

import re
import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numba
import numpy as np
from numba import carray, types
from numba.core.errors import NumbaWarning

from rondo.envs.compiled.binding import Binder, require_written_in_place
from rondo.envs.compiled.block import (
    ELAPSED,
    FAULT,
    HEADER,
    LIMIT,
    NUM_PARAMS,
    PARAMS,
    RANDOM,
    REWARD,
    SIZE,
    TERMINATED,
    TRUNCATED,
    WRAPPERS_LIMIT,
    Layout,
)
from rondo.envs.compiled.checks import checked
from rondo.envs.compiled.pointers import Entries, pointer, retyped
from rondo.envs.compiled.rng import RNG_TYPE, Rng
from rondo.errors import EnvError
from rondo.maths.compiling import checksum
from rondo.maths.trees import Array

_RETURNS = "advance() must return two values, (reward, terminated): a number and a bool"
_LOCALS = {"params": types.Array(types.float64, 1, "C", readonly=True)}
_compiled: dict[str, Any] = {}  # By key. Kept for good, since blocks hold their addresses.
ENV: Any = None  # Each copy of `_play` has its own: the user's functions, and the layout.


def _play(address: int, starts: int) -> int:
    """Start an episode from the seed in the block, or play the action in it."""
    block, floats = pointer(address, np.int64), pointer(address, np.float64)
    state = carray(pointer(address + 8 * ENV.state_at, np.float64), block[SIZE] - ENV.state_at)
    params = carray(pointer(block[PARAMS], np.float64), block[NUM_PARAMS])
    action = carray(pointer(address + 8 * HEADER, ENV.action_dtype), ENV.action_shape)[0]
    obs = ENV.view_obs(address + 8 * ENV.obs_at, ENV.obs_form)
    rng = retyped(address + 8 * RANDOM, RNG_TYPE)
    if starts:
        block[ELAPSED] = 0
        for word in range(REWARD, block[SIZE]):
            block[word] = 0
        try:
            return 0 if ENV.start(state, params, rng, obs) is None else FAULT
        except Exception:
            return FAULT
    try:
        reward, terminated = ENV.advance(state, params, action, rng, obs)
        if isinstance(reward, bool) and isinstance(terminated, float):  # In the wrong order.
            return FAULT
        floats[REWARD], status = np.float64(reward), TERMINATED if terminated else 0
    except Exception:
        return FAULT
    block[ELAPSED] += 1
    is_late = block[ELAPSED] >= min(block[LIMIT], block[WRAPPERS_LIMIT])
    return status | (TRUNCATED if is_late else 0)


def _view_array(address: int, form: tuple[Any, Any]) -> Any:
    return carray(pointer(address, form[1]), form[0])


def compile_env(name: str, start: Any, advance: Any, layout: Layout) -> Any:
    """The `numba.cfunc` that plays a block with these functions.

    Raises:
        EnvError: they cannot be compiled. It names the line.
    """
    binder = Binder(checked)
    env, dtype = ModuleType("env"), layout.obs_dtype
    try:
        for function in start, advance:
            require_written_in_place(function)
        vars(env).update(start=binder.bind(start), advance=binder.bind(advance))
        for function in binder.copies:
            require_written_in_place(function, is_helper=True)
    except EnvError as error:
        raise EnvError(f"{name} cannot be compiled: {error}") from None
    form = dtype, dtype.descr, layout.action_shape, layout.action_dtype
    binder.digest.update(repr((form, checksum("envs/compiled"))).encode())
    if (key := binder.digest.hexdigest()[:24]) in _compiled:
        return _compiled[key]

    vars(env).update(
        obs_at=layout.obs_at,
        state_at=layout.state_at,
        action_shape=(1, *layout.action_shape),
        action_dtype=layout.action_dtype,
        view_obs=retyped if dtype.names else numba.njit(inline="always")(_view_array),
        obs_form=Entries(dtype) if dtype.names else (dtype.shape or (1,), dtype.base),
    )
    play = FunctionType(_play.__code__, globals() | {"ENV": env})
    # Numba names cache files and symbols after the function, so no two envs may share a name.
    for number, function in enumerate([play, *binder.copies]):
        function.__qualname__ = f"{function.__name__}_{key}_{number}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumbaWarning)  # Code with large arrays is not cached.
            _compiled[key] = _as_c_function(play)
    except Exception as error:  # Numba has errors of many kinds for code that it cannot take.
        reason = _explain(error, binder.copies)
        raise EnvError(f"{name} cannot be compiled: {reason}") from None
    return _compiled[key]


def _as_c_function(play: Callable[[int, int], int]) -> Any:
    signature = types.int64(types.int64, types.int64)
    try:
        return numba.cfunc(signature, locals=_LOCALS, cache=True)(play)
    except (RuntimeError, OSError):  # No cache folder is writable.
        return numba.cfunc(signature, locals=_LOCALS)(play)


def _explain(error: Exception, functions: list[FunctionType]) -> str:
    """The cause in one of Numba's long messages, and the innermost of the user's lines in it."""
    message = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    files = {re.split(r"[\\/]", f.__code__.co_filename)[-1]: f.__code__ for f in functions}
    places = re.findall(r'File "(.+?)", line (\d+)|(?:at|from) (.+?) \((\d+)\)', message)
    for file, line in (filter(None, place) for place in places):
        if code := files.get(re.split(r"[\\/]", file)[-1]):
            where = f"(at {code.co_filename}:{line})"
            break
    else:
        if __file__ in message:  # The functions compiled, and `_play` cannot take their results.
            return f"{_RETURNS}."
        code = functions[0].__code__
        where = f"(in the functions from {code.co_filename}:{code.co_firstlineno} on)"
    if "setitem(readonly" in message:
        return f"it writes to `params` or a global array, which are read-only {where}. Use `state`."
    if entry := re.search(r"The observation has no entry .*", message):
        return f"{entry[0]} {where}"
    lines = [line.strip() for line in message.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("Failed in ", "- Resol"))]
    call = next((line[4:] for line in lines if line.startswith(">>> ")), None)
    is_call = call and lines[0].startswith("No implementation")
    cause = f"Numba has no {call}" if is_call else (lines or [repr(error)])[0]
    if method := re.search(r"resolving callee type: BoundFunction.*'(\w+)'\) for rng", message):
        cause = f"rng.{method[1]} draws one number, and does not take these arguments"
    return f"{cause.partition(' Raised from')[0][:300].rstrip('.:')} {where}."


def raise_fault(
    function: Any, starts: bool, saved: Array, params: Array, layout: Layout
) -> NoReturn:
    """Repeat a call that failed, from the block as it was before, in plain Python. That raises the
    same error, and unlike compiled code it has a traceback with the user's line."""
    block, params = saved.copy(), params.copy()
    params.flags.writeable = False
    if starts:
        block[REWARD:] = 0
    state, rng = block[layout.state_at :].view(np.float64), Rng(block[RANDOM : RANDOM + 1])
    dtype, words = layout.obs_dtype, block[layout.obs_at : layout.state_at]
    obs = np.ndarray(1, dtype, words)
    obs = obs[0] if dtype.names or dtype.shape else obs
    action = layout.actions(block[None, HEADER : layout.obs_at])[0]
    plain = Binder(lambda copy: copy).bind(function)
    try:
        with np.errstate(all="ignore", divide="raise", invalid="raise"):
            given = plain(state, params, *([] if starts else [action]), rng, obs)
    except (IndexError, ValueError) as error:
        if not len(params) and re.search(r"with size 0$|, got 0\)$", str(error)):
            error.args = (f"{error}. `params` is empty: call `super().__init__(params=[...])`",)
        raise
    if starts and given is not None:
        raise TypeError("start() returned a value. It must write the observation into `obs`")
    if not starts and (
        not isinstance(given, tuple)
        or any(map(np.ndim, given))
        or [np.asarray(value).dtype.kind for value in given] == ["b", "f"]
    ):
        raise TypeError(f"it returned {given!r}, but {_RETURNS}")
    code = plain.__code__
    raise RuntimeError(
        f"{code.co_name}() failed when compiled, but not in plain Python. Look for a whole number "
        f"that overflows 64 bits, from {code.co_filename}:{code.co_firstlineno}"
    )
