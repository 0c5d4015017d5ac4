"""From a torch module to a program for the kernels, and that program's passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rondo.errors import ConfigError, describe
from rondo.fused.flat_parameters import flat_weights, offset_of
from rondo.fused.graph import INPUT, Node, Span, ancestry, assemble
from rondo.fused.kernels import layers
from rondo.fused.kernels.passes import run_backward, run_forward
from rondo.fused.kernels.threads import current_board
from rondo.fused.tracing import Traced, Tracer, Untraceable, require_width
from rondo.fused.vetting import Watch
from rondo.maths.trees import Array, Tree, from_leaves, leaves

NO_STATES, NO_LENGTHS = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)
_NO_GRADIENT = np.zeros(0, np.float32)
# From a batch of inputs and of states (or None), the outputs by name and the next state.
Function = Callable[[Tree, Tree], tuple[dict[str, Any], Tree]]


class Pass(NamedTuple):
    """The outputs of a forward pass, and what its backward pass needs."""

    outputs: Array  # (sequences, steps, numbers)
    lengths: Array
    order: Array
    work: Array


def joined(tree: Tree, axes: int = 1) -> Array:
    """A tree's leaves as one float32 array: flat after the first `axes`, and side by side."""
    if type(tree) is np.ndarray and tree.ndim == axes + 1:
        return np.ascontiguousarray(tree, np.float32)
    flat = [x.reshape(*x.shape[:axes], math.prod(x.shape[axes:])) for x in leaves(tree)]
    return np.concatenate(flat, axis=-1, dtype=np.float32)


def _stand_ins(example: Tree) -> tuple[Node, Tree]:
    node, parts = Node(INPUT, 0), []
    for leaf in [] if example is None else leaves(example):
        parts.append(Traced(Span(node, node.width, leaf[0].size), leaf.shape[1:]))
        parts[-1].dtype = torch.from_numpy(leaf).dtype
        node.width += leaf[0].size
    return node, None if example is None else from_leaves(example, parts)


@contextmanager
def _errors_as_untraceable(has_users_code: bool) -> Iterator[None]:
    """A block in which an error leaves the module to torch, which raises any real one again."""
    try:
        yield
    except Untraceable:
        raise
    except Exception as error:
        if isinstance(error, ConfigError) and not has_users_code:
            raise
        raise Untraceable(f"it cannot be traced ({describe(error)})") from error


class Program:
    """What `function` computes with a module's parameters, which move into the flat `weights`.

    `inputs` and `state` are batches of arrays in the form of the function's arguments. The kernels
    take each as `joined` gives it. A program with any of a user's code is checked against torch.

    Attributes:
        code: the kernels' argument `program`.
        shapes: the shape of a row of each output, in order.
        used: for each output, where in `weights` the parameters that it depends on start.
        has_nested_outputs: whether one output is computed from another.

    Raises:
        Untraceable: the kernels are not sure to compute the same.
    """

    def __init__(
        self, module: nn.Module, function: Function, inputs: Tree, state: Tree = None
    ) -> None:
        self.watch, self.parameters = Watch(module), list(module.parameters())
        addresses = {p.data_ptr() for p in self.parameters if p.is_cpu and p.is_contiguous()}
        if not 0 < len(addresses) == len(self.parameters):
            raise Untraceable("its parameters are not separate, contiguous tensors on the CPU")
        self.weights = flat_weights(module)
        self.watch.renew()
        self.places = [offset_of(parameter, self.weights) for parameter in self.parameters]
        input_node, traced_inputs = _stand_ins(inputs)
        state_node, traced_state = _stand_ins(state)
        with _errors_as_untraceable(self.watch.has_users_code):
            with torch.enable_grad(), Tracer(self.weights):
                outputs, after = function(traced_inputs, traced_state)
            spans = [output.span for output in outputs.values()]
            carried = [] if state is None else [part.span for part in leaves(after)]
        if not self.watch.holds():
            raise Untraceable("it changes a list")
        if any(output.dtype != torch.float32 for output in outputs.values()):
            raise Untraceable("it has an output other than float32")
        if sum(span.width for span in carried) != state_node.width:
            raise Untraceable("its state changes in size")
        self.code = assemble(input_node, state_node, spans, carried)
        widths = self.code[0, [layers.INPUTS, layers.STATE, layers.OUTPUTS]]
        self.inputs, self.state, self.width = widths.tolist()
        self.shapes = {name: output.row_shape for name, output in outputs.items()}
        self.used = [
            {place for node in ancestry([span, *carried]) for place in (node.matrix, node.bias)}
            for span in spans
        ]
        inner = ancestry([source for span in spans for source in span.node.sources])
        self.has_nested_outputs = any(s.node in inner and s.node is not input_node for s in spans)
        if self.watch.has_users_code:
            with _errors_as_untraceable(has_users_code=True), np.errstate(invalid="ignore"):
                self._check(function, inputs, state)

    @property
    def is_stale(self) -> bool:
        """Whether a user's code in the module would no longer compute what was traced."""
        return self.watch.has_users_code and not self.watch.holds()

    @property
    def uses_all_parameters(self) -> bool:
        """Whether every parameter of the module takes part."""
        return set[int]().union(*self.used).issuperset(self.places)

    def forward(
        self,
        inputs: Array,
        states: Array = NO_STATES,
        lengths: Array = NO_LENGTHS,
        remembers: bool = True,
    ) -> Pass:
        """The outputs for rows of `inputs`; or, with `lengths`, for sequences of them."""
        require_width("An observation", inputs.shape[-1], self.inputs)
        count, has_steps = len(inputs), lengths is not NO_LENGTHS
        if self.state and (len(states) != count or states.shape[1] < self.state):
            raise ConfigError(f"The states have shape {states.shape}, not ({count}, {self.state}).")
        if has_steps:
            require_lengths(lengths, *inputs.shape[:2])
        order = by_length(np.arange(count), lengths)
        batch = inputs if has_steps else inputs.reshape(count, 1, self.inputs), states, lengths
        outputs, work = run_forward(
            current_board(), self.code, self.weights, batch, order, remembers
        )
        return Pass(outputs, lengths, order, work)

    def backward(self, done: Pass, by_outputs: Array, gradient: Array = _NO_GRADIENT) -> Array:
        """Fill `gradient`, given that with respect to a pass's outputs. Without one, return the
        gradient with respect to the inputs."""
        by_outputs = np.ascontiguousarray(by_outputs, np.float32).reshape(done.outputs.shape)
        require_width("A gradient", len(gradient) or len(self.weights), len(self.weights))
        return run_backward(
            current_board(), self.code, self.weights, *done[1:], by_outputs, gradient
        )

    def _check(self, function: Function, inputs: Tree, state: Tree) -> None:
        """Compare outputs and gradients with torch's, on made-up rows."""
        generator, rows = np.random.default_rng(0), 5

        def made_up(example: Tree) -> Tree:
            def like(leaf: Array) -> Array:
                values = generator.standard_normal((rows, *leaf.shape[1:]))
                return (values if leaf.dtype.kind == "f" else values > 0).astype(leaf.dtype)

            return from_leaves(example, map(like, leaves(example)))

        given = [None if example is None else made_up(example) for example in (inputs, state)]
        done = self.forward(joined(given[0]), NO_STATES if state is None else joined(given[1]))
        by_outputs = generator.standard_normal(done.outputs[:, 0].shape, np.float32)
        self.backward(done, by_outputs, gradient := np.empty_like(self.weights))
        with torch.enable_grad():
            outputs, after = function(*(None if tree is None else _tensors(tree) for tree in given))
            parts = [*outputs.values(), *([] if state is None else leaves(after))]
            expected = torch.cat([part.reshape(rows, -1) for part in parts], 1)
            pairs = [(done.outputs[:, 0], expected.detach().numpy())]
            # A parameter's hook would take a made-up gradient for a real one.
            free = {
                place: parameter
                for place, parameter in zip(self.places, self.parameters, strict=True)
                if parameter.requires_grad and not parameter._backward_hooks
            }
            if free and expected.requires_grad and expected.shape == by_outputs.shape:
                slopes = torch.autograd.grad(
                    expected, [*free.values()], torch.from_numpy(by_outputs), materialize_grads=True
                )
                found = [gradient[place:][: one.numel()] for place, one in free.items()]
                pairs.append(
                    (np.concatenate(found), torch.cat([s.flatten() for s in slopes]).numpy())
                )
        for ours, theirs in pairs:
            margin = 1e-5 + 1e-3 * (abs(theirs) + min(abs(theirs).max(), 10))
            if ours.shape != theirs.shape or not (abs(ours - theirs) <= margin).all():
                raise Untraceable("its trace does not compute what torch does")


def _tensors(tree: Tree) -> Tree:
    tensors: list[Tensor] = [torch.tensor(leaf) for leaf in leaves(tree)]
    return from_leaves(tree, tensors)


def require_lengths(lengths: Array, count: int, steps: int) -> None:
    """Refuse sequences that would take a kernel outside its arrays."""
    if lengths.shape != (count,) or lengths.max(initial=0) > steps:
        raise ConfigError(
            f"The batch's 'seq_lens' do not fit its {count} sequences of {steps} steps."
        )


def by_length(rows: Array, lengths: Sequence[int] | Array) -> Array:
    """The rows, with sequences of like length together, so that a block has little padding."""
    return rows[np.asarray(lengths)[rows].argsort(kind="stable")] if len(lengths) else rows
