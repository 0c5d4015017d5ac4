"""One policy's share of a runner."""

import numpy as np

from rondo.envs.batch import Observations
from rondo.experience.table import Table
from rondo.experience.writer import TableWriter
from rondo.maths.trees import Array, Columns, State, Tree, tree_from_state, tree_to_state
from rondo.policy.policy import Policy


class Lane:
    """The policy, the observations that await its decision, and the rows it has written.

    `recorded` names the columns of a decision that its learner reads; None means no learner.
    """

    def __init__(
        self,
        policy: Policy,
        num_slots: int,
        generator: np.random.Generator,
        explores: bool,
        recorded: tuple[str, ...] | None,
    ) -> None:
        self.policy = policy
        self.generator = generator
        self.explores = explores
        self.level = 0.0
        self._num_slots = num_slots
        self._recorded = recorded
        self.clear()

    def clear(self) -> None:
        self.pending: Columns | None = None
        self._writer = None if self._recorded is None else TableWriter(self._num_slots)

    def _look(self, seen: Observations) -> Columns:
        observed = self.policy.observe(seen)
        observed["slots"], observed["first"] = seen.slots, seen.first
        return observed

    def observe(self, seen: Observations) -> None:
        self.pending = self._look(seen)
        if self._writer is not None:
            self._writer.observe(seen.slots, self.pending, seen.rewards)

    def decide(self) -> tuple[Array, Tree]:
        """The slots that were waiting, and their actions."""
        observed, self.pending = self.pending, None
        assert observed is not None
        slots, generator = observed["slots"], self.generator if self.explores else None
        decided, actions = self.policy.decide(observed, len(slots), generator, self.level)
        if self._writer is not None:
            self._writer.decide(len(slots), {name: decided[name] for name in self._recorded or ()})
        return slots, actions

    def terminate(self, slot: int, reward: float) -> None:
        if self._writer is not None:
            self._writer.terminate(slot, reward)

    def truncate(self, seen: Observations) -> None:
        if self._writer is not None:
            self._writer.truncate(seen.slots, self._look(seen), seen.rewards)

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
