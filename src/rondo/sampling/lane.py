"""One policy's share of a runner."""

import numpy as np

from rondo.envs.batch import Observations
from rondo.experience.table import Table
from rondo.experience.writer import TableWriter
from rondo.maths.trees import Array, Columns, State, Tree, tree_from_state, tree_to_state
from rondo.policy.policy import Policy

_MOST_NOISE = 2**16  # Numbers drawn at once.


class Lane:
    """The policy, the observations that await its decision, and the rows it has written."""

    def __init__(
        self, policy: Policy, generator: np.random.Generator, explores: bool, records: bool
    ) -> None:
        self.policy = policy
        self.generator = generator
        self.explores = explores
        self._records = records
        self.clear()
        self.expect(0)

    def clear(self) -> None:
        self.pending: Columns | None = None
        self._writer = TableWriter() if self._records else None

    def expect(self, rows: int) -> None:
        """Begin a fragment. Noise is drawn for many steps at once, and what is left is dropped,
        so that the generator is the only state between fragments."""
        self._noise_rows = min(rows, _MOST_NOISE // self.policy.network.layout.width)
        self._noise_left = 0

    def _look(self, seen: Observations) -> Columns:
        observed = self.policy.observe(seen)
        observed["slots"], observed["first"] = seen.slots, seen.first
        return observed

    def observe(self, seen: Observations) -> None:
        self.pending = self._look(seen)
        if self._writer is not None:
            self._writer.observe(self.pending, seen.rewards)

    def decide(self) -> tuple[Array, Tree]:
        """The slots that were waiting, and their actions."""
        observed, self.pending = self.pending, None
        assert observed is not None
        slots = observed["slots"]
        if self._noise_left < len(slots):
            self._noise_left = max(self._noise_rows, len(slots))
            generator = self.generator if self.explores else None
            self._noise = self.policy.noise(generator, self._noise_left)
        rows = slice(self._noise_left - len(slots), self._noise_left)
        self._noise_left = rows.start
        decided, actions = self.policy.decide(observed, self._noise[rows])
        if self._writer is not None:
            self._writer.decide(decided)
        return slots, actions

    def terminate(self, slot: int, reward: float) -> None:
        if self._writer is not None:
            self._writer.terminate(slot, reward)

    def truncate(self, seen: Observations) -> None:
        if self._writer is not None:
            self._writer.truncate(self._look(seen), seen.rewards)

    def cut(self) -> Table | None:
        return None if self._writer is None else self._writer.cut(self.policy.version)

    def get_state(self) -> State:
        return {
            "generator": self.generator.bit_generator.state,
            "pending": None if self.pending is None else tree_to_state(self.pending),
            "writer": None if self._writer is None else self._writer.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.generator.bit_generator.state = state["generator"]
        self.pending = None if state["pending"] is None else tree_from_state(state["pending"])
        if self._writer is not None:
            self._writer.set_state(state["writer"])
