"""A sequence of connectors: editing, statistics, timing, and errors that say which one failed."""

import copy
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self, overload

import numpy as np

from rondo.connectors.base import Connector
from rondo.errors import ConfigError, ConnectorError, RondoError, describe_with_place, suggest
from rondo.foreign_names import refuse_overrides
from rondo.maths.trees import State, Tree, map_tree

Key = int | str | type[Connector] | Connector


class Pipeline:
    """An editable sequence of connectors.

    A `key` finds a connector by position, name, class or identity. An edit that is refused changes
    nothing.
    """

    def __init__(self, place: str, connectors: Iterable[Connector]) -> None:
        self.place = place
        self._connectors: list[Connector] = []
        self._seconds: dict[int, float] = {}
        self._replace(list(connectors))

    def __len__(self) -> int:
        return len(self._connectors)

    def __iter__(self) -> Iterator[Connector]:
        return iter(self._connectors)

    @overload
    def __getitem__(self, key: Key) -> Connector: ...
    @overload
    def __getitem__(self, key: slice) -> list[Connector]: ...
    def __getitem__(self, key: Key | slice) -> Connector | list[Connector]:
        return self._connectors[key if isinstance(key, slice) else self.index(key)]

    def index(self, key: Key) -> int:
        """The position of the first connector that `key` finds. Raises ConfigError if none."""
        if isinstance(key, int):
            if not -len(self) <= key < len(self):
                raise _NoSuchPosition(f"{self.place} has {len(self)} connectors: none is at {key}.")
            return key % len(self)
        for position, (label, connector) in enumerate(self.labelled()):
            if (
                key is connector
                or key == label
                or (isinstance(key, type) and isinstance(connector, key))
            ):
                return position
        name = key if isinstance(key, str) else getattr(key, "__name__", repr(key))
        labels = [label for label, _ in self.labelled()]
        raise ConfigError(f"{self.place} has no connector {name}. {suggest(name, labels)}")

    def prepend(self, connector: Connector) -> Self:
        """Add a connector at the start, and return the pipeline."""
        return self._splice(0, 0, connector)

    def append(self, connector: Connector) -> Self:
        """Add a connector at the end, and return the pipeline."""
        return self._splice(len(self), 0, connector)

    def insert_before(self, key: Key, connector: Connector) -> Self:
        """Add a connector before the one that `key` finds, and return the pipeline."""
        return self._splice(self.index(key), 0, connector)

    def insert_after(self, key: Key, connector: Connector) -> Self:
        """Add a connector after the one that `key` finds, and return the pipeline."""
        return self._splice(self.index(key) + 1, 0, connector)

    def remove(self, key: Key) -> Self:
        """Remove the connector that `key` finds, and return the pipeline."""
        return self._splice(self.index(key), 1)

    def _splice(self, position: int, drop: int, *added: Connector) -> Self:
        for connector in added:
            if not isinstance(connector, Connector):
                raise ConfigError(f"{self.place} takes instances of Connector, not {connector!r}.")
            if any(connector is present for present in self):
                raise ConfigError(
                    f"That {connector.name} is in {self.place} already: make another."
                )
        before, statistics = self._connectors, copy.deepcopy(self.get_state())
        try:
            self._replace([*before[:position], *added, *before[position + drop :]])
        except BaseException:
            self._replace(before)
            self.set_state(statistics)  # Binding a connector anew clears them.
            raise
        return self

    def _replace(self, connectors: list[Connector]) -> None:
        for connector in connectors:
            refuse_overrides("connector override", type(connector))
            if connector.places and self.place not in connector.places:
                raise ConnectorError(
                    f"{connector.name} cannot go in {self.place}: it belongs in "
                    f"{connector.places[0]}."
                )
        self._connectors, self._seconds = connectors, {}
        self._stateful = [(label, c) for label, c in self.labelled() if has_statistics(c)]

    def labelled(self) -> list[tuple[str, Connector]]:
        """Each connector under its name, numbered from the second of that name on."""
        return list(zip(labels_of([connector.name for connector in self]), self, strict=True))

    def call(self, position: int, batch: Any, context: Any) -> Any:
        """One connector's output. Its time is counted, and its errors become ConnectorErrors."""
        began = time.perf_counter()
        try:
            output = self._connectors[position](batch, context)
        except RondoError:
            raise
        except Exception as error:
            raise self.blame(position, batch, f"raised {describe_with_place(error)}") from error
        self._seconds[position] = self._seconds.get(position, 0.0) + time.perf_counter() - began
        return output

    def blame(self, position: int, batch: Any, problem: str) -> ConnectorError:
        """An error that says which connector got what batch, and what it then did."""
        return ConnectorError(f"{self.where(position)} got {shapes(batch)} and {problem}.")

    def where(self, position: int) -> str:
        """A connector's name and place, for a message."""
        return f"{self._connectors[position].name}, at position {position} of {self.place},"

    def take_timers(self) -> dict[str, float]:
        """Seconds spent in each connector since the last call."""
        if not self._seconds:
            return {}
        labels = self.labelled()
        seconds, self._seconds = self._seconds, {}
        return {f"{self.place}/{labels[position][0]}": spent for position, spent in seconds.items()}

    def get_state(self) -> State:
        """The connectors' statistics, by label."""
        return {label: connector.get_state() for label, connector in self._stateful}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        for label, connector in self._stateful:
            if label in state:
                connector.set_state(copy.deepcopy(state[label]))

    def take_deltas(self) -> dict[str, Any]:
        """What each connector has counted since the last call, by label."""
        return {label: connector.take_delta() for label, connector in self._stateful}

    def merge_deltas(self, deltas: list[dict[str, Any]]) -> None:
        """Add what `take_deltas` gave on each runner to the statistics."""
        for label, connector in self._stateful:
            connector.merge_deltas(copy.deepcopy([runner[label] for runner in deltas]))

    @property
    def has_statistics(self) -> bool:
        """Whether any connector keeps statistics."""
        return bool(self._stateful)

    def __repr__(self) -> str:
        lines = [f"  {position}: {connector!r}" for position, connector in enumerate(self)]
        return "\n".join([f"{self.place}:", *(lines or ["  (empty)"])])


class _NoSuchPosition(ConfigError, IndexError):
    pass


def labels_of(names: list[str]) -> list[str]:
    counts = [names[:position].count(name) for position, name in enumerate(names)]
    return [f"{name}_{n}" if n else name for name, n in zip(names, counts, strict=True)]


def has_statistics(connector: Connector) -> bool:
    return type(connector).get_state is not Connector.get_state


def shapes(batch: Tree) -> str:
    def one(leaf: Any) -> str:
        if isinstance(leaf, np.ndarray | np.generic):
            return f"{leaf.dtype}{leaf.shape}"
        return "None" if leaf is None else f"a {type(leaf).__name__}"

    return str(map_tree(one, batch)).replace("'", "")
