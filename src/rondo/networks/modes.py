"""Switching modules between training and evaluation mode, while frozen parts stay frozen.

A module is in training mode only inside a loss, and otherwise in evaluation mode.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from rondo.networks.weights import make_picklable

M = TypeVar("M", bound=nn.Module)
_BUILT_IN_EVAL = "_built_in_eval_mode"
_SAME_IN_BOTH_MODES = (
    *(nn.Linear, nn.Conv2d, nn.Identity, nn.LSTM, nn.GRU),
    *(nn.ModuleList, nn.ModuleDict, nn.Sequential),
)


def put_to_rest(module: M) -> M:
    """Put a new module in evaluation mode, and record which parts were built in that mode."""
    for part in module.modules():
        vars(part).setdefault(_BUILT_IN_EVAL, not part.training)
    make_picklable(module)
    module.eval()
    return module


def is_built_in(value: object) -> bool:
    """Whether the value's class is one of Rondo's."""
    return type(value).__module__.startswith("rondo.")


def has_training_mode(module: nn.Module) -> bool:
    """Whether any part may compute differently in training mode, or draw random numbers."""
    return any(
        not is_built_in(part) and type(part) not in _SAME_IN_BOTH_MODES for part in module.modules()
    )


@contextmanager
def training_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    """A block in which the modules are in training mode, but for their frozen parts: those built
    in evaluation mode, and those in which no parameter takes a gradient."""
    for module in modules:
        module.train()
        _keep_frozen(module)
    norms = [part for module in modules for part in _batch_norms(module)]
    hooks = [norm.register_forward_pre_hook(_allow_one_row) for norm in norms]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for module in modules:
            module.eval()


def _batch_norms(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if isinstance(part, _BatchNorm) and part.training]


def _allow_one_row(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """A single row, as in the longest sequence's last steps, gets the running statistics."""
    norm.training = inputs[0].numel() > inputs[0].shape[1]


def has_batch_statistics(module: nn.Module) -> bool:
    """Whether it has batch normalisation that is not frozen."""
    if not any(isinstance(part, _BatchNorm) for part in module.modules()):
        return False
    with training_mode([module]):
        return bool(_batch_norms(module))


def _keep_frozen(module: nn.Module) -> bool | None:
    """Return whether the module has a parameter that trains, or None if it has no parameter."""
    found = [_keep_frozen(child) for child in module.children()]
    found += [parameter.requires_grad for parameter in module.parameters(recurse=False)]
    trains = any(found) if any(entry is not None for entry in found) else None
    if trains is False:
        module.eval()
    elif vars(module).get(_BUILT_IN_EVAL):
        module.training = False
    return trains
