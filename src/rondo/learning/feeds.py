"""Feeds, which tell the loop how much a learner wants sampled, and hold its data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rondo.connectors.learner_pipeline import LearnerPipeline
from rondo.experience.table import Table
from rondo.learning.spec import LearnerSpec
from rondo.maths.scaling import discounted_sums
from rondo.maths.trees import Array, Columns, State
from rondo.sampling.messages import Fragment


class Feed(ABC):
    """A learner's store of experience, which also decides how many env steps to sample next."""

    pipeline: LearnerPipeline
    # What runners must record for the feed itself, as for a learner.
    needs_next_obs = False
    info_keys: tuple[str, ...] = ()
    needs_runners = True  # If not, its env steps are rows that it draws from logged experience.
    relabels_rewards = False  # If so, connectors must change rewards at sampling, not before.

    def __init__(self, spec: LearnerSpec) -> None:
        self.spec = spec
        self._key = next(iter(spec.policies))  # The id under which runners deliver its tables.

    @property
    def settings(self) -> Any:
        """The learner's current settings."""
        return self.spec.settings

    @property
    @abstractmethod
    def steps_per_iteration(self) -> int:
        """The fewest env steps in which the learner is sure to update."""

    @abstractmethod
    def steps_wanted(self) -> int:
        """The env steps from the last delivery of tables until the next is wanted."""

    def suits(self, settings: Any) -> bool:
        """Whether the feed can be kept under new settings whose `structural` ones are the same."""
        return True

    def steps_per_fragment(self) -> int:
        """With asynchronous sampling: the env steps that one runner should sample at a time."""
        return max(1, self.steps_wanted() * self.spec.envs_per_runner // self.spec.num_envs)

    def tables_in(self, fragments: Sequence[Fragment]) -> Iterator[Table]:
        """The learner's table from each fragment, with slots made unique across runners."""
        env_spec = self.spec.mapping.env_spec
        stride = len(env_spec.agents) * (env_spec.max_open_episodes or self.spec.envs_per_runner)
        for fragment in fragments:
            if (table := fragment.tables.get(self._key)) is None:
                continue
            if fragment.runner:
                for part in table.columns, table.tail:
                    part["slots"] = part["slots"] + fragment.runner * stride
            yield table

    def report(self) -> dict[str, Any]:
        """The feed's entries in a result."""
        return {}

    @abstractmethod
    def get_state(self) -> State:
        """The feed's state, without any replay buffer."""

    def replay_state(self) -> State:
        """The state that a checkpoint may leave out. `set_state` takes both together."""
        return {}

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""


class BatchFeed(Feed):
    """The feed of on-policy learners: it gathers `train_batch_size` env steps at a time."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self._tables: list[Table] = []
        self._returns = np.zeros(0)  # By slot, where the last batch ended.
        self._steps_held = 0

    @property
    def steps_per_iteration(self) -> int:
        """One batch."""
        return int(self.settings.train_batch_size)

    def steps_wanted(self) -> int:
        """The steps that the batch still lacks, or a fragment of the given length."""
        missing = self.steps_per_iteration - self._steps_held
        length = self.settings.rollout_fragment_length
        return missing if length == "auto" else min(missing, int(length) * self.spec.num_envs)

    def steps_per_fragment(self) -> int:
        """One runner's share of a batch, or a fragment of the given length."""
        length = self.settings.rollout_fragment_length
        if length == "auto":
            length = math.ceil(self.settings.train_batch_size / self.spec.num_envs)
        return int(length) * self.spec.envs_per_runner

    def add(self, env_steps: int, fragments: Sequence[Fragment]) -> tuple[list[Table], int]:
        """Take new fragments. Once the batch is whole, return its tables and its env steps."""
        self._tables += self.tables_in(fragments)
        self._steps_held += env_steps
        if self._steps_held < self.settings.train_batch_size:
            return [], 0
        batch = self._tables, self._steps_held
        self._tables, self._steps_held = [], 0
        return batch

    def returns_so_far(self, batch: Columns) -> Array:
        """For each row, the discounted sum of its episode's rewards up to it."""
        missing = max(0, batch["slots"].max() + 1 - len(self._returns))
        self._returns = np.append(self._returns, np.zeros(missing))
        columns = batch["rewards"], batch["slots"], batch["first"]
        return discounted_sums(*columns, self._returns, self.settings.gamma)

    def get_state(self) -> State:
        """The part of a batch that it holds."""
        return {
            "tables": [t.get_state() for t in self._tables],
            "steps_held": self._steps_held,
            "returns": self._returns.copy(),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._tables = [Table.from_state(table) for table in state["tables"]]
        self._steps_held = state["steps_held"]
        self._returns = np.array(state.get("returns", ()), float)
