"""How many threads the arithmetic gets.

Pools of threads spin while idle, and slow each other and the envs down many times over. So torch,
BLAS and the kernels get one thread, except that a large update gets the one pool that it uses, and
so does a large network that acts in this process.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from rondo.fused.kernels.passes import BLOCK
from rondo.fused.kernels.threads import kernel_threads
from rondo.learning.learner import Learner
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy

# Below this many multiply-adds in one forward pass, waking threads costs more than it saves.
_WORTH_THREADS, _WORTH_KERNEL_THREADS = 3e7, 2e6


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """A block in which torch has this many threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[int]:
    """A block in which torch and BLAS have one thread. It yields the number that torch had, which
    is the most that an update may use."""
    available = torch.get_num_threads()
    with _blas().limit(limits=1), torch_threads(1):
        yield available


def _size(learner: Learner[Any]) -> int:
    return sum(optimiser.size for optimiser in learner.runtime.optimisers)


def _is_mostly_kernels(learner: Learner[Any]) -> bool:
    """Whether kernels do most of an update. With a loss in torch, the learner's further modules,
    such as critics, run in torch too."""
    if learner.fused or not learner.back_end.has_kernels:
        return bool(learner.fused)
    held = sum(
        p.numel() for module in learner.runtime.modules.values() for p in module.parameters()
    )
    return 2 * held < _size(learner)


def is_large(learner: Learner[Any]) -> bool:
    """Whether a learner's gradient step is worth several threads."""
    size, rows = _size(learner), learner.settings.rows_per_update
    if _is_mostly_kernels(learner):
        return bool(rows > BLOCK and size * rows > _WORTH_KERNEL_THREADS)
    return learner.device.type == "cpu" and size * rows > _WORTH_THREADS


def threads_for(learner: Learner[Any], available: int) -> Any:
    """A block in which the pool that this learner computes with has all the threads."""
    if _is_mostly_kernels(learner):
        return kernel_threads(min(available, math.ceil(learner.settings.rows_per_update / BLOCK)))
    return torch_threads(available)


def acts_with_threads(policies: Iterable[Policy], rows: int) -> bool:
    """Whether any of the policies acts in torch, with a network that is worth several threads on
    so many rows at a time."""
    return any(
        isinstance(policy, NeuralPolicy)
        and not policy.kernels
        and rows * sum(p.numel() for p in policy.network.parameters()) > _WORTH_THREADS
        for policy in policies
    )
