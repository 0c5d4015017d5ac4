"""The random generator of one episode, which draws the same in Python and in compiled code."""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload_method, register_model

from rondo.envs.compiled.pointers import Address, address_model, pointer, retyped
from rondo.maths.trees import Array

_STRIDE, _FIRST, _SECOND = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)


def _next_fraction(word: Array) -> float:
    """SplitMix64 (Steele, Lea and Flood 2014), whose whole state is `word[0]`."""
    word[0] += _STRIDE
    bits = word[0]
    bits = (bits ^ bits >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return float((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) / 2.0**53


class Rng:
    """The `rng` of a compiled env's functions. Each call draws one number."""

    def __init__(self, word: Array) -> None:
        self._word = word.view(np.uint64)

    def random(self) -> float:
        """Uniform in [0, 1)."""
        with np.errstate(over="ignore"):
            return _next_fraction(self._word)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """Uniform between `low` and `high`."""
        return low + (high - low) * self.random()

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        """Gaussian, with the mean `loc` and the deviation `scale`."""
        radius = math.sqrt(-2 * math.log(1 - self.random()))
        return loc + scale * radius * math.cos(2 * math.pi * self.random())

    def integers(self, low: float, high: float | None = None) -> int:
        """An integer in [low, high), or without `high` in [0, low)."""
        if high is None:
            first, stop = 0, int(low)
        else:
            first, stop = int(low), int(high)
        if stop <= first:
            raise ValueError("rng.integers has no number to choose from")
        return first + int(self.random() * (stop - first))


class _RngType(Address):
    pass


RNG_TYPE = _RngType("rng (which has random, uniform, normal and integers)")
_compiled_fraction = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(_next_fraction)


def _random(self: Any) -> float:
    fraction: float = _compiled_fraction(pointer(retyped(self, types.int64), np.uint64))
    return fraction


register_model(_RngType)(address_model)
_method = partial(overload_method, _RngType, strict=False)
_method("random")(lambda self: _random)
_method("uniform")(lambda self, low=0.0, high=1.0: Rng.uniform)
_method("normal")(lambda self, loc=0.0, scale=1.0: Rng.normal)
_method("integers")(lambda self, low, high=None: Rng.integers)
