"""A module's parameters as views of one buffer, which kernels read and write."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rondo.maths.trees import Array


def flat_view(parameters: Sequence[Tensor]) -> Tensor | None:
    """The parameters as one vector, if they lie end to end in one buffer and fill it."""
    first, size = parameters[0].detach(), 0
    start = first.untyped_storage().data_ptr()
    for parameter in parameters:
        if parameter.data_ptr() != start + 4 * size or not parameter.is_contiguous():
            return None
        size += parameter.numel()
    fills = first.untyped_storage().nbytes() == 4 * size
    return first.as_strided((size,), (1,), 0) if fills else None


def flat_weights(module: nn.Module) -> Array:
    """The buffer that the module's parameters view, in their order. If there is none yet, as in a
    new or a copied module, they are moved into one."""
    parameters = list(module.parameters())
    if (flat := flat_view(parameters)) is not None:
        return flat.numpy()
    sizes = [parameter.numel() for parameter in parameters]
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split(sizes), strict=True):  # type: ignore[no-untyped-call]
        parameter.data = part.view_as(parameter)
    return flat.numpy()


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
