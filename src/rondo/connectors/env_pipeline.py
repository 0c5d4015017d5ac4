"""The pipelines on either side of a network, which know the space between any two connectors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.base import Connector, Context
from rondo.connectors.entries import DropEntries, require_readable
from rondo.connectors.flatten import FlattenObservations
from rondo.connectors.lambdas import Lambda
from rondo.connectors.memory import Memory
from rondo.connectors.pipeline import Pipeline, has_statistics, shapes
from rondo.envs.spaces import (
    Space,
    SpaceMismatch,
    ValueChecker,
    allocate,
    check_supported,
    same_form,
    write,
)
from rondo.envs.spec import AgentId
from rondo.errors import ConnectorError, RondoError, describe_with_place
from rondo.maths.trees import Array, Tree, count_rows, map_tree


@dataclass(frozen=True)
class _Stage:
    input_space: Space | None
    output_space: Space
    initial_memory: dict[str, Array]
    checker: ValueChecker | None  # For users' code, whose output is checked and copied.


class ActingPipeline(Pipeline):
    """The connectors of `env_to_module` or `module_to_env`, with the space between any two.

    `input_space` is None after a leading lambda that takes any input. Once `expected` is set,
    the output must keep that form.
    """

    def __init__(
        self,
        place: str,
        connectors: Iterable[Connector],
        input_space: Space | None,
        action_space: Space,
        agent_ids: tuple[AgentId, ...],
    ) -> None:
        self.expected: Space | None = None
        self._source, self._action_space, self.agent_ids = input_space, action_space, agent_ids
        self._stages: list[_Stage] = []
        connectors = list(connectors)
        # The original first connector reads `input_space`. A lambda that is put in front of it
        # later may change the pipeline's input space.
        self._head = connectors[0] if connectors and input_space is not None else None
        super().__init__(place, connectors)

    def _replace(self, connectors: list[Connector]) -> None:
        bound = {id(c): stage for c, stage in zip(self._connectors, self._stages, strict=False)}
        super()._replace(connectors)
        space = self._source
        front = connectors[0] if connectors else None
        if isinstance(front, Lambda) and front.adapts_input and front is not self._head:
            space = front.input_space
        self.input_space, self._stages = space, []
        for position, connector in enumerate(connectors):
            self._stages.append(self._bind(position, space, bound.get(id(connector))))
            space = self._stages[-1].output_space
        if space is None:
            raise ConnectorError(f"{self.place} needs a first connector that declares its space.")
        if self.expected is not None and not same_form(space, self.expected):
            raise ConnectorError(
                f"With that change {self.place} would put out {space}, but the network reads "
                f"{self.expected}.\n{self!r}"
            )
        self.output_space: Space = space
        self._active = [
            position
            for position, connector in enumerate(connectors)
            if not (isinstance(connector, FlattenObservations) and connector.is_identity)
        ]
        self.is_idle = not self._active
        self.has_memory = any(stage.initial_memory for stage in self._stages)
        # Whether it can run with no context.
        self.is_plain = all(getattr(connectors[p], "ignores_context", False) for p in self._active)

    def _bind(self, position: int, space: Space | None, before: _Stage | None) -> _Stage:
        connector = self._connectors[position]
        if before is not None and before.input_space == space:
            return before
        statistics = connector.get_state() if before is not None else {}
        if statistics and not (before and same_form(before.input_space, space)):
            raise ConnectorError(
                f"{self.where(position)} holds statistics of {before and before.input_space}, and "
                f"would now get {space}."
            )
        if space is not None and not isinstance(connector, DropEntries):
            require_readable(space)
        connector.action_space, connector.agent_ids = self._action_space, self.agent_ids
        try:
            if space is None and not isinstance(connector, Lambda):
                raise ValueError(
                    "only an ObservationLambda can come before one that takes any input"
                )
            output = connector.output_space(space)  # type: ignore[arg-type]
            memory = {name: np.asarray(x) for name, x in connector.initial_memory().items()}
        except RondoError:
            raise
        except Exception as error:
            raise ConnectorError(
                f"{self.where(position)} cannot take {space}: {describe_with_place(error)}."
            ) from error
        check_supported(output, f"The output space of {self.where(position)}")
        if statistics:
            connector.set_state(statistics)
        built_in = type(connector).__module__.startswith(f"{__package__}.")
        checker = None if built_in and not isinstance(connector, Lambda) else ValueChecker(output)
        return _Stage(space, output, memory, checker)

    def lead_in(self, space: Space, adapters: list[Connector]) -> None:
        """Read `space` from now on, through `adapters`."""
        connectors = [*adapters, *self._connectors]
        self._source, self._head = space, connectors[0]
        self._replace(connectors)

    def input_at(self, position: int) -> Space | None:
        """The space that reaches the connector at `position`; None if it takes any input."""
        return self._stages[position].input_space if position < len(self) else self.output_space

    def space_before(self, position: int) -> Space:
        """`input_at`, where the space is known to be declared."""
        space = self.input_at(position)
        assert space is not None
        return space

    def memory_of(self, position: int) -> dict[str, Array]:
        """The memory that the connector at `position` has when an episode starts."""
        return self._stages[position].initial_memory

    def __call__(
        self,
        batch: Tree,
        context: Context | None = None,
        memory: Memory | None = None,
        slots: Array | None = None,
        span: range | None = None,
    ) -> Tree:
        """Run the connectors at the positions in `span`, or all of them."""
        for position in self._active:
            if span is not None and position not in span:
                continue
            stage = self._stages[position]
            if stage.initial_memory:
                assert context is not None and memory is not None and slots is not None
                batch = self._run_with_memory(position, batch, context, memory, slots)
            else:
                batch = self._run(position, batch, context)
        return batch

    def _run(self, position: int, batch: Tree, context: Context | None) -> Tree:
        stage = self._stages[position]
        if stage.checker is None:
            return self.call(position, batch, context)
        # Copies in and out, since rows are kept by reference and users may write in place.
        output = self.call(position, map_tree(np.array, batch), context)
        checked = allocate(stage.output_space, count_rows(batch))
        try:
            write(checked, slice(None), output, "the output")
            stage.checker.check(checked, "the output")
        except SpaceMismatch as mismatch:
            problem = f"gave {shapes(output)}, though it declared {stage.output_space}: {mismatch}"
            raise self.blame(position, batch, problem) from None
        return checked

    def _run_with_memory(
        self, position: int, batch: Tree, context: Context, memory: Memory, slots: Array
    ) -> Tree:
        initial, prefix = self._stages[position].initial_memory, f"{self.place}/{position}/"
        context.memory = {
            name: memory.read(prefix + name, blank, slots, context.first)
            for name, blank in initial.items()
        }
        output = self._run(position, batch, context)
        left, context.memory = context.memory, {}
        wanted = {name: (len(slots), *blank.shape) for name, blank in initial.items()}
        if {name: np.shape(rows) for name, rows in left.items()} != wanted:
            raise self.blame(position, batch, f"left the memory {shapes(left)}, not {wanted}")
        for name, rows in left.items():
            memory.write(prefix + name, slots, rows)
        return output

    def replay_split(self) -> int:
        """The position of the connector whose input replay stores.

        It is the first that has statistics or memory, or that widens bytes. So frames are stored
        once, as bytes, and are normalised by the current statistics when they are sampled. It
        comes after any connector whose memory has no `lookback`, since that cannot be rerun.
        """
        unlimited = [p for p, c in enumerate(self) if self.memory_of(p) and c.lookback is None]
        after = unlimited[-1] + 1 if unlimited else 0
        for position, connector in enumerate(self[after:], after):
            if (
                has_statistics(connector)
                or self.memory_of(position)
                or getattr(connector, "widens_bytes", False)
            ):
                return position
        return len(self)

    def __repr__(self) -> str:
        lines = [f"{self.place}: {_brief(self.input_space)}"]
        for position, connector in enumerate(self):
            stage = self._stages[position : position + 1]
            lines.append(
                f"  {position}: {connector!r} -> {_brief(stage[0].output_space) if stage else '?'}"
            )
        return "\n".join(lines)


def _brief(space: Any) -> str:
    if space is None:
        return "any input"
    if isinstance(space, spaces.Box):
        return f"Box({space.shape}, {space.dtype})"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {_brief(part)}' for key, part in space.spaces.items())})"
    return " ".join(repr(space).split())
