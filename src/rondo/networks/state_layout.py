"""A module's memory as one float32 matrix, the form that runners, tables and ONNX files hold."""

import math

import torch
from torch import Tensor

from rondo.errors import ConfigError
from rondo.maths.trees import Tree, from_leaves, leaves, map_tree
from rondo.networks.module import Module


class StateLayout:
    """Where each tensor of a module's state lies in a row.

    An episode always starts from a row of zeros. If the initial state is anything else, or is
    learnt, a last column says whether the episode has begun, and zeros stand for that state.
    """

    def __init__(self, module: Module) -> None:
        initial, self._owner = module.initial_state(), type(module).__name__
        tensors = [] if initial is None else leaves(initial)
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise ConfigError(
                f"{self._owner}.initial_state() must give a tensor or a dict of tensors, for one "
                f"agent, not {initial!r}."
            )
        self._structure = map_tree(lambda _: None, initial)
        self._forms = [(tuple(tensor.shape), tensor.dtype) for tensor in tensors]
        self._widths = [math.prod(shape) for shape, _ in self._forms]
        self._has_marker = any(tensor.requires_grad or bool(tensor.any()) for tensor in tensors)
        self._is_matrix = (
            isinstance(initial, Tensor)
            and (initial.ndim, initial.dtype, self._has_marker) == (1, torch.float32, False)
        )  # fmt: skip
        self.size: int = sum(self._widths) + self._has_marker

    def unpack(self, rows: Tensor, module: Module) -> Tree:
        """The state as `module` reads it."""
        if self._is_matrix:
            return rows
        if self._has_marker:
            parts = [tensor.flatten().float() for tensor in leaves(module.initial_state())]
            rows = torch.where(rows[:, -1:] > 0, rows[:, :-1], torch.cat(parts).to(rows.device))
        pieces = zip(rows.split(self._widths, 1), self._forms, strict=True)  # type: ignore[no-untyped-call]
        tensors = [piece.reshape(-1, *shape).to(dtype) for piece, (shape, dtype) in pieces]
        return from_leaves(self._structure, tensors)

    def pack(self, state: Tree) -> Tensor:
        """The matrix of a state that a module gave."""
        if self._is_matrix:
            matrix: Tensor = state
            return matrix
        parts = [t.reshape(-1, n).float() for t, n in zip(leaves(state), self._widths, strict=True)]
        if self._has_marker:
            parts.append(torch.ones_like(parts[0][:, :1]))
        return torch.cat(parts, 1)

    def shapes(self, rows: int) -> Tree:
        """The shape that each tensor of a state must have, as a list."""
        return from_leaves(self._structure, [[rows, *shape] for shape, _ in self._forms])
