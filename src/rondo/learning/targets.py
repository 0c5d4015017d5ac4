"""Target networks: copies of modules that trail them."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from rondo.errors import ConfigError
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

    def require_sources(self, trained: Sequence[nn.Module], held: Sequence[nn.Module]) -> None:
        """Refuse a target whose module was replaced or reshaped after the copy was made, unless
        that target is no longer `held`."""
        known = {id(parameter) for parameter in nn.ModuleList(trained).parameters()}
        for module, target in self.pairs:
            shapes = [[tensor.shape for tensor in tensors_of(m)] for m in (module, target)]
            is_stale = target in held and not known.issuperset(map(id, module.parameters()))
            if is_stale or shapes[0] != shapes[1]:
                raise ConfigError(
                    f"A target network trails a {type(module).__name__} that the learner has since "
                    "replaced or reshaped. After replacing one, make its target anew with "
                    "self.target_of. Shape networks with .rl_module(module=..., critic=...)."
                )

    def _tensors(self) -> Iterator[tuple[Tensor, Tensor]]:
        for module, target in self.pairs:
            yield from zip(tensors_of(module), tensors_of(target), strict=True)

    def listed(self) -> list[tuple[Tensor, Tensor]]:
        """Each tensor of a module, with its target's."""
        return self.buffers or list(self._tensors())

    def move(self, tau: float, listed: list[tuple[Tensor, Tensor]] | None = None) -> None:
        """Polyak-average every target toward its module. Many calls can reuse one `listed()`."""
        for online, trailing in listed or self.listed():
            if tau == 1 or not online.is_floating_point():
                trailing.copy_(online)
            else:
                trailing.lerp_(online, tau)

    def catch_up(self, module: nn.Module) -> None:
        """Make the targets of one module equal to it."""
        for online, target in self.pairs:
            if online is module:
                copy_tensors(tensors_of(target), tensors_of(online))
