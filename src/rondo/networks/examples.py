"""Made-up observations, on which a user's module is tried before it meets its env."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space, choices_of, space_tree
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree, map_tree
from rondo.networks.tensors import to_tensors

T = TypeVar("T")
ROWS = 3
_RANDOM_TRIES = 20


def try_on_examples(space: Space, attempt: Callable[[Tree], T]) -> T:
    """The result of `attempt(obs)` for the first batch of `ROWS` observations that it accepts.

    A module need not cope with all of its space, such as a set of jobs with none left. So only a
    ConfigError that every batch meets is a fault of the module, and the first one is raised.
    """
    errors = []
    for obs in _batches(space):
        try:
            return attempt(to_tensors(obs))
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _batches(space: Space) -> Iterator[Tree]:
    """Ones, with which a mask allows everything; then zeros; then samples."""
    tree = space_tree(copy.deepcopy(space))
    for level in 1, 0:
        yield map_tree(lambda leaf, level=level: _near(leaf, level), tree)
    generator = np.random.default_rng(0)
    map_tree(lambda leaf: leaf.seed(int(generator.integers(2**31))), tree)
    for _ in range(_RANDOM_TRIES):
        yield map_tree(lambda leaf: np.stack([leaf.sample()] * ROWS), tree)


def _near(leaf: Any, level: int) -> Array:
    size = (ROWS, *leaf.shape)
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = choices_of(leaf)
        values = (starts + level * (sizes > 1)).reshape(leaf.shape)
    elif leaf.dtype.kind == "f":
        values = (level * np.random.default_rng(0).uniform(1, 1.5, size)).clip(leaf.low, leaf.high)
    else:
        values = np.full(size, level).clip(getattr(leaf, "low", 0), getattr(leaf, "high", 1))
    return np.broadcast_to(values, size).astype(leaf.dtype)
