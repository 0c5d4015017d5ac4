"""A network's layers by kernel, inside a loss that torch computes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.envs.spaces import Space, allocate
from rondo.fused.networks import network_program, require_default_unroll, transform_of
from rondo.fused.programs import NO_LENGTHS, NO_STATES, Program, joined
from rondo.fused.tracing import Untraceable
from rondo.maths.scaling import standardise
from rondo.maths.trees import Array, Tree, leaves, map_tree
from rondo.networks.module import Outputs
from rondo.networks.policy_network import PolicyNetwork, stand_ins
from rondo.networks.q_critics import QCritics

_ONLY_STEP = slice(None), 0


def _split(program: Program, outputs: Array) -> tuple[Tensor, ...]:
    parts, start = [], 0
    for shape in program.shapes.values():
        part = outputs[:, start : start + math.prod(shape)]
        parts.append(torch.from_numpy(part.reshape(len(part), *shape).copy()))
        start += math.prod(shape)
    return tuple(parts)


class _Layers(torch.autograd.Function):
    """A program as one node of autograd's graph. Second derivatives come from `in_torch`."""

    @staticmethod
    def forward(
        ctx: Any,
        program: Program,
        batch: Any,
        real: Any,
        in_torch: Callable[[], Outputs],
        *parameters: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.program, ctx.real, ctx.in_torch = program, real, in_torch
        ctx.done = program.forward(*batch)
        ctx.save_for_backward(*parameters)
        ctx.set_materialize_grads(False)
        return _split(program, ctx.done.outputs[real])

    @staticmethod
    def backward(ctx: Any, *by_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        program, parameters = ctx.program, ctx.saved_tensors
        given = {n: slope for n, slope in enumerate(by_outputs) if slope is not None}
        if torch.is_grad_enabled():  # The gradient will be differentiated in its turn.
            outputs, names = ctx.in_torch(), list(program.shapes)
            free = [parameter for parameter in parameters if parameter.requires_grad]
            ends = [outputs[names[n]] for n in given]
            found = iter(
                torch.autograd.grad(
                    ends, free, [*given.values()], create_graph=True, allow_unused=True
                )
            )
            return *[None] * 4, *(next(found) if p.requires_grad else None for p in parameters)
        slopes, start = np.zeros_like(ctx.done.outputs), 0
        for n, shape in enumerate(program.shapes.values()):
            width = math.prod(shape)
            if n in given:
                slopes[:, :, start : start + width][ctx.real] = given[n].numpy().reshape(-1, width)
            start += width
        program.backward(ctx.done, slopes, gradient := np.empty_like(program.weights))
        used = set[int]().union(*(program.used[n] for n in given))
        return *[None] * 4, *(
            torch.from_numpy(gradient[place : place + p.numel()].reshape(p.shape))
            if place in used
            else None
            for place, p in zip(program.places, parameters, strict=True)
        )


class FusedLayers:
    """A stand-in for the calls that a network makes to its module.

    Raises:
        Untraceable: the kernels are not sure to compute what the module does.
    """

    def __init__(self, network: PolicyNetwork, space: Space) -> None:
        require_default_unroll(network)
        self._network, self._space, self._transform = network, space, transform_of(network)
        self._forms = [leaf.shape[1:] for leaf in leaves(allocate(space, 1))]
        whole = self._trace(None)
        self._programs: dict[str | None, Program | None] = {None: whole, "unroll": whole}
        self.watch = whole.watch

    def _trace(self, method: str | None) -> Program:
        program = network_program(self._network, self._space, method)
        if program.has_nested_outputs:  # A loss may hook the inner one, or differentiate by it.
            raise Untraceable("one of its outputs is computed from another")
        return program

    def _program(self, method: str | None) -> Program | None:
        if method not in self._programs:
            try:
                self._programs[method] = self._trace(method)
            except Untraceable:
                self._programs[method] = None
        return self._programs[method]

    def __call__(
        self, method: str | None, obs: Tree, state: Tree, mask: Tensor | None = None
    ) -> Outputs | None:
        """The module's outputs, or None if this call is one for torch."""
        axes = 1 if mask is None else 2
        tensors = leaves(obs if state is None else (obs, state))
        is_plain = (
            all(type(t) is Tensor and t.is_cpu and not t.requires_grad for t in tensors)
            and [t.shape[axes:] for t in leaves(obs)] == self._forms
            and len(tensors[0]) > 0
            and (state is None) == (not self._network.state_size)
            # One recurrent step is left to torch, which gives a differentiable next state.
            and (state is None or mask is not None or method == "forward_value")
            and not (
                torch._C._are_functorch_transforms_active() or torch.is_autocast_enabled("cpu")
            )
        )
        if not (is_plain and self.watch.holds() and (program := self._program(method))):
            return None
        inputs = joined(map_tree(Tensor.numpy, obs), axes)
        inputs = standardise(inputs.reshape(-1, program.inputs), self._transform).reshape(
            inputs.shape
        )
        states = NO_STATES if state is None else joined(map_tree(Tensor.numpy, state))
        real = _ONLY_STEP if mask is None else mask.numpy()
        batch = inputs, states, NO_LENGTHS if mask is None else mask.numpy().sum(1)

        rows = len(inputs) if mask is None else int(batch[2].sum())

        def in_torch() -> Outputs:
            token = stand_ins.set({})
            try:
                arguments = (obs, state) if mask is None else (obs, state, mask)
                return self._network._call(method, rows, *arguments)
            finally:
                stand_ins.reset(token)

        if torch.is_grad_enabled() and any(p.requires_grad for p in program.parameters):
            outputs = _Layers.apply(program, batch, real, in_torch, *program.parameters)  # type: ignore[no-untyped-call]
        else:
            outputs = _split(program, program.forward(*batch, remembers=False).outputs[real])
        return dict(zip(program.shapes, outputs, strict=True))


class FusedCritics:
    """A stand-in for the layers of built-in critics without memory, whose observations have been
    standardised already.

    Raises:
        Untraceable: the kernels are not sure to compute what they do.
    """

    def __init__(self, critics: QCritics, space: Space, num_values: int) -> None:
        def function(inputs: Tree, _: None) -> tuple[dict[str, Tensor], None]:
            values = critics.unscaled(*inputs) if num_values else critics.unscaled(inputs, None)
            return {str(number): q for number, q in enumerate(values)}, None

        obs, self._function = allocate(space, 1), function
        example = (obs, np.zeros((1, num_values), np.float32)) if num_values else obs
        self._program = Program(critics, function, example)
        self.watch = self._program.watch

    def __call__(self, obs: Tree, actions: Tensor | None) -> Outputs | None:
        """Each critic's output, or None if this call is one for torch."""
        program, inputs = self._program, obs if actions is None else (obs, actions)
        is_plain = all(
            type(t) is Tensor and t.is_cpu and not t.requires_grad for t in leaves(inputs)
        )
        if not (is_plain and self.watch.holds()):
            return None
        batch = (joined(map_tree(Tensor.numpy, inputs)),)
        if torch.is_grad_enabled() and any(p.requires_grad for p in program.parameters):
            arguments = program, batch, _ONLY_STEP, lambda: self._function(inputs, None)[0]
            outputs = _Layers.apply(*arguments, *program.parameters)  # type: ignore[no-untyped-call]
        else:
            outputs = _split(program, program.forward(*batch, remembers=False).outputs[_ONLY_STEP])
        return dict(zip(program.shapes, outputs, strict=True))
