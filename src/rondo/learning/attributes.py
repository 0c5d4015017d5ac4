"""Finding the modules and optimisers that a learner holds, and those that it would miss."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from rondo.errors import ConfigError, logger


def held_in(attributes: Mapping[str, Any], *classes: type) -> Iterator[tuple[str, Any]]:
    """The instances of `classes` among named values, and in their lists, tuples and dicts."""
    for name, value in attributes.items():
        if isinstance(value, classes):
            yield name, value
        elif isinstance(value, list | tuple | dict):
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            yield from held_in({f"{name}.{key}": entry for key, entry in entries}, *classes)


def modules_in(attributes: Mapping[str, Any]) -> Iterator[tuple[str, nn.Module]]:
    """The modules among named values, and a module around each tensor that takes a gradient."""
    for name, value in held_in(attributes, nn.Module, Tensor):
        if isinstance(value, nn.Module):
            yield name, value
        elif isinstance(value, nn.Parameter) or (value.requires_grad and value.is_leaf):
            holder = nn.ParameterList()
            holder._parameters["0"] = value  # `append` would make a copy of a plain tensor.
            yield name, holder


@contextmanager
def uncopied(objects: Collection[Any]) -> Iterator[None]:
    """A context in which `copy.deepcopy` returns these objects themselves, not copies."""
    for one in objects:
        one.__deepcopy__ = lambda memo, one=one: one
    try:
        yield
    finally:
        for one in objects:
            del one.__deepcopy__


def parameters_behind(loss: Tensor) -> Iterator[nn.Parameter]:
    """The parameters that a loss has a gradient for."""
    pending: list[Any] = [loss.grad_fn]
    seen = set[Any]()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf


class Audit:
    """Checks for parts of a user's learner that would silently stay untrained or unsaved."""

    def __init__(self) -> None:
        self._warned = set[str]()

    def warn(self, message: str) -> None:
        """Log a warning, unless this one was logged before."""
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)

    def check(self, loss: Tensor, attributes: Mapping[str, Any], known: set[int]) -> None:
        """Look for parameters and optimisers whose ids are not among the `known` ones.

        Raises:
            ConfigError: the loss reaches a module that was made after `__init__`.
        """
        untrained = {id(p): p for p in parameters_behind(loss) if id(p) not in known}
        late = [(name, o) for name, o in held_in(attributes, Optimizer) if id(o) not in known]
        for name, module in modules_in(attributes):
            new = {id(p) for p in module.parameters()} - known
            if new & untrained.keys():
                raise ConfigError(
                    f"The learner's {name!r} was made after __init__, so it would be neither "
                    "trained nor saved. Make it in __init__."
                )
            if new:
                late.append((name, module))
        for name, _ in late:
            self.warn(
                f"The learner's {name!r} was made after __init__, so checkpoints leave it out. "
                "Make it in __init__, and change it in place."
            )
        if untrained:
            shapes = [tuple(parameter.shape) for parameter in untrained.values()]
            self.warn(
                f"The loss uses parameters of the shapes {shapes[:4]} that are neither trained nor "
                "saved. Make their module an attribute of the learner or of the policy's module, "
                "or call it under torch.no_grad()."
            )
