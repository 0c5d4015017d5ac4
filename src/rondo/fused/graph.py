"""A graph of layers, and its translation into a program (see `kernels/layers.py`)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rondo.fused.kernels import layers
from rondo.maths.trees import Array

INPUT, JOIN = -1, -2  # Kinds of node, besides those of the layers.
# The layers whose backward pass does not read their input, and those where it does not read their
# output. One of the first kind can be computed in place, over the output of one of the second.
_MAY_OVERWRITE = {layers.ADD, layers.TANH, layers.SIGMOID, layers.RELU, layers.ELU}
_MAY_BE_OVERWRITTEN = {layers.LINEAR, layers.NORM, layers.AFFINE, layers.ADD, layers.MULTIPLY, JOIN}


@dataclass(eq=False)
class Node:
    """One layer. `matrix` and `bias` are offsets into the flat weights, or -1."""

    kind: int
    width: int
    sources: Sequence["Span"] = ()
    constants: tuple[float, float] = (0.0, 0.0)
    matrix: int = -1
    bias: int = -1

    @property
    def whole(self) -> "Span":
        """All its features."""
        return Span(self, 0, self.width)


class Span(NamedTuple):
    """Some consecutive features of a node."""

    node: Node
    start: int
    width: int


def ancestry(spans: Sequence[Span]) -> list[Node]:
    """The nodes that the spans depend on, each after its sources."""
    found: dict[Node, None] = {}
    stack = [(span.node, False) for span in reversed(spans)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            found[node] = None
        elif node not in found:
            stack += [(node, True), *((span.node, False) for span in reversed(node.sources))]
    return list(found)


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def assemble(inputs: Node, state: Node, outputs: Sequence[Span], after: Sequence[Span]) -> Array:
    """The program that computes `outputs`, and `after`, the next state."""
    last = Node(JOIN, sum(span.width for span in (*outputs, *after)), [*outputs, *after])
    nodes = [node for node in ancestry([last.whole]) if node.kind != INPUT]
    readers = {node: Counter[int]() for node in (inputs, state, *nodes)}
    for node in nodes:
        for source, start, width in node.sources:
            readers[source].update(range(start, start + width))

    def is_spare(span: Span) -> bool:
        features = range(span.start, span.start + span.width)
        is_read_once = all(readers[span.node][feature] == 1 for feature in features)
        return span.node.kind in _MAY_BE_OVERWRITTEN and is_read_once

    places = {inputs: 0, state: inputs.width}
    features = inputs.width + state.width
    from_inputs = {inputs}  # The nodes that depend on no parameter and no state.
    rows = [[0] * layers.COLUMNS]  # The first row is the header.

    def add(node: Node, target: int, sources: Sequence[Span]) -> None:
        operands = [(places[source] + start, width) for source, start, width in sources]
        a, b = [*operands, (0, 0), (0, 0)][:2]
        is_first = all(span.node in from_inputs for span in sources)
        constants = map(_bits, node.constants)
        rows.append(
            [node.kind, target, node.width, *a, *b, node.matrix, node.bias, *constants, is_first]
        )

    for node in nodes:
        first = node.sources[0] if node.sources else None
        if first and node.kind in _MAY_OVERWRITE and first.width == node.width and is_spare(first):
            places[node] = places[first.node] + first.start
        else:
            places[node] = features
            features += node.width + 2 * (node.kind == layers.NORM)
        if node.kind == JOIN:
            target = places[node]
            for span in node.sources:
                add(Node(layers.AFFINE, span.width, constants=(1.0, 0.0)), target, [span])
                target += span.width
        else:
            add(node, places[node], node.sources)
        if max(node.matrix, node.bias) < 0 and all(s.node in from_inputs for s in node.sources):
            from_inputs.add(node)
    # With an odd length, the same feature of several tiles falls in different sets of the cache.
    width = sum(span.width for span in outputs)
    header = features | 1, inputs.width, state.width, places[last], width, len(rows) - 1
    rows[0][:8] = *header, *layers.addresses()
    return np.array(rows, np.int64)
