"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from rondo.errors import logger

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise, while NaN and infinity still propagate and can be detected.
_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "nogil": True,
}


@cache
def _checksum(folder: Path) -> int:
    """A checksum of all that a kernel in this folder may call: its neighbours, and this package."""
    files = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return zlib.crc32(b"".join(map(Path.read_bytes, files)))


def checksum(*packages: str) -> int:
    """A checksum of the sources of some of Rondo's packages, named as in "fused/kernels"."""
    root = Path(__file__).parent.parent
    return zlib.crc32(repr([_checksum(root / package) for package in packages]).encode())


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why the program is waiting. Loading from the cache raises no event."""

    announced = False
    cached = True

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if self.announced or not module.startswith("rondo."):
            return
        self.announced = True
        logger.warning(
            "Compiling Rondo's kernels for this machine, which takes some seconds. %s",
            "They are cached for later runs."
            if self.cached
            else "No cache folder is writable: set NUMBA_CACHE_DIR to compile only once.",
        )

    def on_end(self, compilation: Any) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Function, calls: tuple[str, ...] = (), **options: Any) -> Function:
    """`function`, compiled by Numba on its first call and cached on disk. `calls` names the other
    packages whose kernels it calls, besides `maths`."""
    # Numba's cache misses edits to a callee in another file. Cache files are named after the
    # function, so a checksum of the sources in its name retires them on any edit.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    function.__qualname__ += f"_{checksum(*calls):08x}" if calls else ""
    options = _OPTIONS | options
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        _announcer.cached = False
        return cast(Function, numba.njit(**options)(function))


@cache
def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """`function`, compiled now and cached on disk. Kernels call it by its `address`: Numba would
    otherwise optimise a copy of it in each caller, and in each caller of those."""
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    options = {name: value for name, value in _OPTIONS.items() if name != "nogil"}
    try:
        return numba.cfunc(signature, cache=True, **options)(function)
    except RuntimeError:
        _announcer.cached = False
        return numba.cfunc(signature, **options)(function)


def checked_kernel(function: Function) -> Function:
    """A kernel that checks its indices, because they may come from a file."""
    return kernel(function, boundscheck=True)


def helper(function: Function, **options: Any) -> Function:
    """A function that only kernels call: it needs no Python entry point, and compiles faster."""
    compiler = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS | options)
    return cast(Function, compiler(function))
