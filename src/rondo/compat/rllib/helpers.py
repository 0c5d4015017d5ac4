"""The small functions that files of RLlib modules import."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
Sides = int | Sequence[int]


def override(parent: type) -> Callable[[T], T]:
    """A decorator that marks a method as redefining one of `parent`'s, and changes nothing."""
    return lambda method: method


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    """The modules `torch` and `torch.nn`."""
    return torch, nn


def make_target_network(network: nn.Module) -> nn.Module:
    """A copy that takes no gradients."""
    return copy.deepcopy(network).requires_grad_(False)


def normc_initializer(std: float = 1.0) -> Callable[[Tensor], object]:
    """A function that fills each row of a weight matrix with a random vector of length `std`."""
    return lambda weight: weight.data.copy_(std * nn.functional.normalize(torch.randn_like(weight)))


def same_padding(
    in_size: Sides, filter_size: Sides, stride_size: Sides
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The (left, right, top, bottom) padding with which a convolution gives ceil(side / stride)
    outputs on each side, and those two sides."""
    axes = _axes(in_size, filter_size, stride_size)
    sides = tuple(math.ceil(side / stride) for side, _, stride in axes)
    tall, wide = (
        max(0, (n - 1) * s + k - side) for n, (side, k, s) in zip(sides, axes, strict=True)
    )
    return (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2), sides


def valid_padding(in_size: Sides, filter_size: Sides, stride_size: Sides) -> tuple[int, ...]:
    """The two sides of a convolution's output, with no padding."""
    return tuple((side - k) // s + 1 for side, k, s in _axes(in_size, filter_size, stride_size))


def _axes(*sizes: Sides) -> list[tuple[int, ...]]:
    return list(
        zip(*(size if isinstance(size, Sequence) else [size] * 2 for size in sizes), strict=True)
    )
