"""Reading, writing and copying the weights of any torch module."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from rondo.errors import ConfigError
from rondo.maths.trees import Array

T = TypeVar("T")


def buffers_of(module: nn.Module) -> list[Tensor]:
    """The buffers that are saved. The others are caches, which each copy keeps for itself."""
    return [
        buffer.detach()
        for part in module.modules()
        for name, buffer in part._buffers.items()
        if buffer is not None and name not in part._non_persistent_buffers_set
    ]


def tensors_of(module: nn.Module) -> list[Tensor]:
    """All that training can change in a module: its parameters, then its buffers."""
    return [*(parameter.detach() for parameter in module.parameters()), *buffers_of(module)]


def copy_tensors(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    """Copy each source into its target, on whichever devices they are."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The module's `state_dict`, which must hold only tensors that NumPy can store."""
    tensors = module.state_dict()
    for name, value in tensors.items():
        if not isinstance(value, Tensor) or value.dtype == torch.bfloat16 or value.is_complex():
            raise ConfigError(
                f"{type(module).__name__} has {name!r} in its state_dict, which cannot be saved. "
                "Keep a module's state in parameters and buffers of float32, integers or booleans."
            )
    return tensors


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """Copies of named tensors, as arrays."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def load_arrays(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> None:
    """Write each named array into the tensor of that name."""
    for name, tensor in tensors.items():
        tensor.detach().copy_(torch.from_numpy(np.array(arrays[name])))


class _Detaching(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def clone(value: T, memo: dict[int, Any] | None = None) -> T:
    """`copy.deepcopy`, also for a module that keeps a result of its last forward pass."""
    with _Detaching():
        return copy.deepcopy(value, memo)


def make_picklable(module: nn.Module) -> None:
    """Let parametrised layers, which torch refuses to pickle, be sent to other processes."""
    for part in module.modules():
        if parametrize.is_parametrized(part):
            type(part).__reduce_ex__ = _reduce  # type: ignore[method-assign,assignment]


def _reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
    # Torch gives each parametrised layer a class of its own, below the layer's first class.
    return _rebuild, (parametrize.type_before_parametrizations(layer), vars(layer))


def _rebuild(cls: Any, attributes: dict[str, Any]) -> Any:
    layer = cls.__new__(cls)
    vars(layer).update(attributes)
    parametrize._inject_new_class(layer)
    for name in layer.parametrizations:
        parametrize._inject_property(layer, name)
    make_picklable(layer)
    return layer
