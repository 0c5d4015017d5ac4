"""How many threads the arithmetic gets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from rondo.algorithms.learner import Learner

# Below this many multiply-adds in one forward pass, waking threads costs more than it saves.
_WORTH_THREADS = 3e7


@cache
def _blas() -> Any:
    import scipy.linalg.cython_blas  # type: ignore[import-untyped]  # noqa: F401  Numba's BLAS.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def threads_for(learners: Sequence[Learner[Any]]) -> Iterator[None]:
    """Leave at most one pool, torch's or BLAS's, more than a thread: idle pools spin, and slow
    each other down many times over. The caller's own limits come back afterwards."""
    heavy = [
        learner
        for learner in learners
        for policy in learner.policies.values()
        if policy.network.weights.size * learner.rows_per_update > _WORTH_THREADS
    ]
    for_torch = any(not learner.kernels for learner in heavy)
    before = torch.get_num_threads()
    with _blas().limit(limits=None if heavy and not for_torch else 1):
        torch.set_num_threads(before if for_torch else 1)
        try:
            yield
        finally:
            torch.set_num_threads(before)
