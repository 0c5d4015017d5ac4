"""A module's memory as one float32 matrix, the form that runners, tables and ONNX files hold."""

import math

import torch
from torch import Tensor

from rondo.errors import ConfigError
from rondo.maths.trees import Tree, from_leaves, leaves, map_tree
from rondo.networks.modes import is_built_in
from rondo.networks.module import Module
from rondo.networks.user_code import blaming


class StateLayout:
    """The packing of a module's state tensors into one row for each agent.

    An episode always starts from a row of zeros. A user's initial state may be anything else, or be
    learnt, so a last column says whether the episode has begun, and zeros stand for that state.
    """

    def __init__(self, module: Module) -> None:
        owner = f"{type(module).__name__}.initial_state()"
        with blaming(owner):
            initial = module.initial_state()
        tensors = [] if initial is None else leaves(initial)
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise ConfigError(
                f"{owner} must give a tensor or a dict of tensors, for one agent, not {initial!r}."
            )
        self._structure = map_tree(lambda _: None, initial)
        self._forms = [(tuple(tensor.shape), tensor.dtype) for tensor in tensors]
        self._widths = [math.prod(shape) for shape, _ in self._forms]
        self._has_marker = bool(tensors) and not is_built_in(module)
        self.size: int = sum(self._widths) + self._has_marker

    def unpack(self, rows: Tensor, module: Module) -> Tree:
        """The state as `module` reads it."""
        if not self._has_marker:
            return rows
        initial = [t.flatten().float().to(rows.device) for t in leaves(module.initial_state())]
        rows = torch.where(rows[:, -1:] > 0, rows[:, :-1], torch.cat(initial))
        pieces = zip(rows.split(self._widths, 1), self._forms, strict=True)  # type: ignore[no-untyped-call]
        tensors = [piece.reshape(-1, *shape).to(dtype) for piece, (shape, dtype) in pieces]
        return from_leaves(self._structure, tensors)

    def pack(self, state: Tree) -> Tensor:
        """The matrix of a state that a module gave."""
        if not self._has_marker:
            matrix: Tensor = state
            return matrix
        parts = [t.reshape(-1, n).float() for t, n in zip(leaves(state), self._widths, strict=True)]
        return torch.cat([*parts, torch.ones_like(parts[0][:, :1])], 1)

    def shapes(self, rows: int) -> Tree:
        """The shape that each tensor of a state must have, as a list."""
        return from_leaves(self._structure, [[rows, *shape] for shape, _ in self._forms])
