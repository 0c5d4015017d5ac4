"""Converting arrays to tensors, and making torch's results reproducible."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rondo.maths.trees import Array, Tree, map_tree

_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """A block in which torch's global generators start from `seed`, and after which they are put
    back. Layers and distributions accept no other generator. One thread enters at a time."""
    gpu: Any = None if device is None or device.type == "cpu" else torch.get_device_module(device)
    with _GLOBAL_GENERATOR:
        cpu_state = torch.default_generator.get_state()
        gpu_state = gpu.get_rng_state(device) if gpu else None
        torch.default_generator.manual_seed(seed)
        if gpu:
            gpu.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(cpu_state)
            if gpu:
                gpu.set_rng_state(gpu_state, device)


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """A block in which a CUDA device is the current one, and cuDNN is deterministic."""
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


def copied_tensors(tree: Tree) -> Tree:
    """Arguments for a user's code, which may write into them without changing what is recorded."""
    return map_tree(lambda tensor: None if tensor is None else tensor.clone(), tree)


def to_tensors(tree: Tree, device: torch.device | None = None) -> Tree:
    """A tree of arrays as tensors on `device`. On the CPU they share the arrays' memory."""

    def move(array: Array | None) -> Tensor | None:
        if array is None:
            return None
        if device is None or device.type == "cpu":
            return torch.from_numpy(array)
        lacks_doubles = device.type == "mps" and array.dtype == "float64"
        return torch.from_numpy(array.astype("float32") if lacks_doubles else array).to(device)

    return map_tree(move, tree)
