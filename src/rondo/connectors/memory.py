"""Per-agent memory: frame stacks, recurrent states, last actions."""

import numpy as np

from rondo.maths.trees import Array, State


class Memory:
    """Named arrays with a row for each slot. A slot is one agent in one env."""

    def __init__(self, num_slots: int, agents: Array | None = None) -> None:
        self._num_slots = num_slots
        # Each slot's agent, as an index into the policy's `agent_ids`; -1 if it is unknown.
        self.agents = np.zeros(num_slots, np.int64) if agents is None else agents
        self._arrays: dict[str, Array] = {}

    def read(self, name: str, initial: Array, slots: Array, first: Array) -> Array:
        """A copy of the slots' rows; `initial` for those whose episode starts."""
        if name not in self._arrays:
            self._arrays[name] = np.repeat(np.asarray(initial)[None], self._num_slots, axis=0)
        array = self._arrays[name]
        if first.any():
            array[slots[first]] = initial
        return array.take(slots, axis=0)

    def write(self, name: str, slots: Array, rows: Array) -> None:
        """Replace the slots' rows of an array that has been read."""
        self._arrays[name][slots] = rows

    def get_state(self) -> State:
        """Copies of the arrays, by name."""
        return {name: array.copy() for name, array in self._arrays.items()}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._arrays = {name: np.array(array) for name, array in state.items()}
