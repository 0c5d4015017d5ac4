"""Target networks: copies of modules that trail them."""

from collections.abc import Iterator
from typing import Any, TypeVar

from torch import Tensor, nn

from rondo.networks.modes import put_to_rest
from rondo.networks.weights import clone, copy_tensors, tensors_of

M = TypeVar("M", bound=nn.Module)


class Targets:
    """A learner's target networks, each paired with the module that it trails."""

    def __init__(self, kept: dict[int, Any]) -> None:
        self.kept = kept  # The objects that a target shares with its module, by id.
        self.pairs: list[tuple[nn.Module, nn.Module]] = []
        self.buffers: list[tuple[Tensor, Tensor]] | None = None  # Each pair's, if they are flat.

    def add(self, module: M) -> M:
        """A new copy of `module`, which takes no gradient."""
        target = clone(put_to_rest(module), dict(self.kept)).requires_grad_(False)
        self.pairs.append((module, target))
        return target

    def _tensors(self) -> Iterator[tuple[Tensor, Tensor]]:
        for module, target in self.pairs:
            yield from zip(tensors_of(module), tensors_of(target), strict=True)

    def move(self, tau: float) -> None:
        """Move every target this share of the way to its module."""
        for online, trailing in self.buffers or self._tensors():
            if tau == 1 or not online.is_floating_point():
                trailing.copy_(online)
            else:
                trailing.lerp_(online, tau)

    def catch_up(self, module: nn.Module) -> None:
        """Make the targets of one module equal to it."""
        for online, target in self.pairs:
            if online is module:
                copy_tensors(tensors_of(target), tensors_of(online))
