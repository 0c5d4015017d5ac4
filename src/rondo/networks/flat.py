"""Modules whose parameters are views of one buffer, which kernels and the optimiser share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from rondo.maths.trees import Array, Tree, map_tree

_MODELESS = (
    nn.Linear,
    nn.Conv2d,
    nn.Identity,
    nn.ModuleList,
    nn.ModuleDict,
    nn.Sequential,
    nn.LSTM,
    nn.GRU,
)


class FlatModule(nn.Module):
    weights: Array

    def flatten(self) -> Self:
        """Call once all parameters exist. Acting uses the module in its evaluation mode."""
        flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        for parameter, view in zip(self.parameters(), self.views_of(flat), strict=True):
            parameter.data = view
        self.weights = flat.numpy()
        self._has_buffers = any(True for _ in self.buffers())
        # Switching modes walks every module, so it is done only where a user's might care.
        self.has_training_mode = any(
            not type(module).__module__.startswith("rondo.") and type(module) not in _MODELESS
            for module in self.modules()
        )
        return self.eval()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.flatten()  # Copying and pickling part the views from their buffer.

    def views_of(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters()])  # type: ignore[no-untyped-call]
        return [part.view_as(like) for part, like in zip(parts, self.parameters(), strict=True)]

    def offset_of(self, parameter: Tensor) -> int:
        return (parameter.data_ptr() - int(self.weights.ctypes.data)) // self.weights.itemsize

    def arrays(self) -> list[Array]:
        """Views of everything that training changes."""
        buffers = self.buffers() if self._has_buffers else ()
        return [self.weights, *(buffer.numpy() for buffer in buffers)]

    def load_arrays(self, arrays: list[Array]) -> None:
        for own, given in zip(self.arrays(), arrays, strict=True):
            own[...] = given

    def named_arrays(self) -> dict[str, Array]:
        """Views of the parameters and buffers, under torch's names for them."""
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def get_state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.named_arrays().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        for name, array in self.named_arrays().items():
            array[...] = state[name]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Torch's layers can only draw from its global generator, so lend them a seeded one."""
    before = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(before)


def to_tensors(tree: Tree) -> Tree:
    return map_tree(torch.from_numpy, tree)
