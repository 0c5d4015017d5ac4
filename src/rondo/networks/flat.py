"""Modules whose parameters are views of one buffer, which kernels and the optimiser share."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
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
    flat: Tensor  # The same buffer, or its copy on the device that the module is visiting.

    def flatten(self) -> Self:
        """Call once all parameters exist. Acting uses the module in its evaluation mode."""
        flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        self._point_at(flat)
        self.weights = flat.numpy()
        self._has_buffers = any(True for _ in self.buffers())
        # Switching modes walks every module, so it is done only where a user's might care.
        self.has_training_mode = any(
            not type(module).__module__.startswith("rondo.") and type(module) not in _MODELESS
            for module in self.modules()
        )
        return self.eval()

    def _point_at(self, flat: Tensor) -> None:
        self.flat = flat
        for parameter, view in zip(self.parameters(), self.views_of(flat), strict=True):
            parameter.grad, parameter.data = None, view

    @contextmanager
    def visiting(self, device: torch.device) -> Iterator[None]:
        """Compute on another device, and bring the results back. Between visits every module is on
        the CPU, so acting, saving and exporting need know nothing of devices."""
        home, buffers = self.flat, [buffer.data for buffer in self.buffers()]
        recurrent = [part for part in self.modules() if isinstance(part, nn.RNNBase)]
        self._point_at(home.to(device))
        try:
            for buffer in self.buffers():
                buffer.data = buffer.data.to(device)
            with _suiting_cudnn(recurrent) if recurrent else nullcontext():
                yield
        finally:
            visitor = self.flat
            self._point_at(home)
            home.copy_(visitor)
            for buffer, at_home in zip(self.buffers(), buffers, strict=True):
                buffer.data = at_home.copy_(buffer.data)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("flat", "weights")}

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

    def tensors(self) -> list[Tensor]:
        """The same, on whichever device the module is."""
        return [self.flat, *(self.buffers() if self._has_buffers else ())]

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
def _suiting_cudnn(recurrent: list[nn.RNNBase]) -> Iterator[None]:
    """cuDNN copies weights that lie in a larger buffer, and advises `flatten_parameters`. That
    would move them out of the buffer that the optimiser updates."""
    for part in recurrent:
        part.train(not part.dropout)  # It gives no gradient in the evaluation mode.
        vars(part)["flatten_parameters"] = lambda: None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")
            yield
    finally:
        for part in recurrent:
            vars(part.eval()).pop("flatten_parameters", None)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Torch's layers can only draw from its global generators, so lend them seeded ones."""
    before = torch.default_generator.get_state()
    gpu: Any = None if device is None or device.type == "cpu" else torch.get_device_module(device)
    on_gpu = gpu and gpu.get_rng_state(device)
    torch.default_generator.manual_seed(seed)
    if gpu:
        gpu.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(before)
        if gpu:
            gpu.set_rng_state(on_gpu, device)


def to_tensors(tree: Tree, device: torch.device | None = None) -> Tree:
    if device is None or device.type == "cpu":
        return map_tree(torch.from_numpy, tree)

    def move(array: Array) -> Tensor:
        lacks_doubles = device.type == "mps" and array.dtype == "float64"
        return torch.from_numpy(array.astype("float32") if lacks_doubles else array).to(device)

    return map_tree(move, tree)
