"""A module's parameters as views of one buffer, which kernels read and write."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from rondo.maths.trees import Array

_buffers = WeakValueDictionary[int, Array]()  # By address. The parameters keep each one alive.


def _buffer_of(parameters: Sequence[Tensor]) -> Array | None:
    start, size = parameters[0].data_ptr(), 0
    for parameter in parameters:
        if parameter.data_ptr() != start + 4 * size or not parameter.is_contiguous():
            return None
        size += parameter.numel()
    buffer = _buffers.get(start)
    return buffer if buffer is not None and len(buffer) == size else None


def flat_view(parameters: Sequence[Tensor]) -> Tensor | None:
    """The parameters as one vector, if they lie end to end in one buffer and fill it."""
    return None if (buffer := _buffer_of(parameters)) is None else torch.from_numpy(buffer)


def flat_weights(module: nn.Module) -> Array:
    """The buffer that the module's parameters view, in their order. If there is none yet, as in a
    new or a copied module, they are moved into one."""
    parameters = list(module.parameters())
    if (buffer := _buffer_of(parameters)) is not None:
        return buffer
    with torch.inference_mode(False):
        buffer = torch.cat([p.detach().reshape(-1) for p in parameters]).numpy()
        start = 0
        for parameter in parameters:
            # Each has a storage of its own size. A pickle holds the whole storage of every tensor.
            part = buffer[start : start + parameter.numel()]
            parameter.data = torch.from_numpy(part).view_as(parameter)
            start += len(part)
    _buffers[buffer.ctypes.data] = buffer
    return buffer


def offset_of(parameter: Tensor, weights: Array) -> int:
    """Where a parameter starts in the buffer that it views."""
    return (parameter.data_ptr() - int(weights.ctypes.data)) // weights.itemsize


def pack(module: nn.Module) -> None:
    """Lay a built-in module's parameters out as the kernels have them, for torch to compute with.

    The rounding of a matrix product depends on the weights' alignment in memory. With one layout, a
    seed gives the same weights however a network was made, copied or loaded.
    """
    parameters = list(module.parameters())
    if parameters and all(parameter.dtype == torch.float32 for parameter in parameters):
        flat_weights(module)
