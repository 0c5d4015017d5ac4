"""The base of batches that take and give arrays, with no Python work for each env."""

import copy
from abc import abstractmethod
from typing import Any

import numpy as np

from rondo.envs.batch import EnvBatch, Moves
from rondo.envs.spaces import Space, stack
from rondo.envs.spec import SOLE_AGENT, EnvSpec
from rondo.maths.trees import Array, Tree, map_tree, put, take


class ArrayBatch(EnvBatch):
    """Envs with one agent, whose `returns` and `started_at` are arrays. `step` takes a batch of
    the action space, as `by_slot` gives it."""

    def __init__(self, envs: list[Any], name: str, spaces: tuple[Space, Space], count: int) -> None:
        super().__init__(envs, EnvSpec(name, {SOLE_AGENT: spaces}), count)
        self.returns, self.started_at = np.zeros(count), np.zeros(count, np.int64)
        # For the envs that are given no action, and ignore the one they get.
        blank = stack(spaces[1], [copy.deepcopy(spaces[1]).sample()])
        self._blank_actions = take(blank, np.zeros(count, np.int64))

    @abstractmethod
    def reset_many(self, envs: Array, seeds: Array) -> None:
        """Start an episode in each of these envs, which are in order."""

    def reset(self, env: int, seed: int) -> None:
        self.reset_many(np.array([env]), np.array([seed % 2**63]))

    def by_slot(self, moves: Moves) -> Any:
        if len(moves) == 1 and len(moves[0][0]) == self.num_slots:
            return moves[0][1]
        actions = map_tree(np.array, self._blank_actions)
        for slots, batch, *_ in moves:
            put(actions, slots, batch)
        return actions

    def _as_batch(self, actions: Any) -> Tree:
        """The argument of `step` as a batch. As for any `EnvBatch`, it may be a list by slot."""
        if type(actions) is not list:
            return actions
        slots = [slot for slot, action in enumerate(actions) if action is not None]
        batch = stack(self._action_spaces[0], [actions[slot] for slot in slots], "the action")
        return self.by_slot([(np.array(slots, np.int64), batch)])

    def episode_length(self, env: int) -> int:
        return max(0, self.steps - int(self.started_at[env]))

    def running_totals(self) -> tuple[float, int]:
        lengths = self.steps * self.num_envs - int(self.started_at.sum())
        return sum(self.returns.tolist()), lengths

    def _begin_many(self, envs: Array) -> None:
        self.started_at[envs], self._first[envs] = self.steps, True
        self.rewards[envs] = self.returns[envs] = 0.0
