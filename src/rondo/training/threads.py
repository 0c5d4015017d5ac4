"""How many threads the arithmetic gets.

Torch's pool and BLAS's spin while idle, and slow each other and the envs down many times over. So
both get one thread, except that a large update gets the one pool that it uses.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from rondo.learning.learner import Learner

# Below this many multiply-adds in one forward pass, waking threads costs more than it saves.
_WORTH_THREADS = 3e7


@cache
def _blas() -> Any:
    import scipy.linalg.cython_blas  # type: ignore[import-untyped]  # noqa: F401  Numba's BLAS.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limits(for_torch: int, for_blas: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with _blas().limit(limits=for_blas):
        torch.set_num_threads(for_torch)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[int]:
    """Gives the number that torch had, which is the caller's say in how many an update may use."""
    available = torch.get_num_threads()
    with _limits(1, 1):
        yield available


def is_large(learner: Learner[Any]) -> bool:
    """Whether a learner's gradient step is worth several threads."""
    size = sum(optimiser.size for optimiser in learner.runtime.optimisers)
    return learner.device.type == "cpu" and size * learner.settings.rows_per_update > _WORTH_THREADS


def threads_for(learner: Learner[Any], available: int) -> Any:
    """A block in which the pool that this learner computes with has all the threads."""
    return _limits(1, available) if learner.fused else _limits(available, 1)
