"""What a connector is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.experience.table import Table
from rondo.maths.trees import Array, Columns, Tree


@dataclass(slots=True)
class LearnerContext:
    table: Table  # Where the batch came from: its `next` index and its tail.
    settings: Settings
    critic: Callable[[Columns], Array]  # The value of each row of some observation columns.


class Connector:
    """A transform of a whole batch, which has a leading row axis."""

    def __call__(self, batch: Tree, context: Any) -> Tree:
        raise NotImplementedError

    def output_space(self, space: Space) -> Space:
        """The space of the rows that come out, given that of the rows that go in."""
        return space


class Pipeline:
    """Connectors in a row."""

    def __init__(self, connectors: Iterable[Connector], input_space: Space) -> None:
        self._connectors = list(connectors)
        self.input_space = self.output_space = input_space
        for connector in self._connectors:
            self.output_space = connector.output_space(self.output_space)

    def __call__(self, batch: Tree, context: Any) -> Tree:
        for connector in self._connectors:
            batch = connector(batch, context)
        return batch

    def __iter__(self) -> Iterator[Connector]:
        return iter(self._connectors)
