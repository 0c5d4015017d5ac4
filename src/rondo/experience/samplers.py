"""Samplers, which choose the entries of a replay that one update learns from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rondo.experience.linking import OPEN, look_ahead
from rondo.experience.replay import Replay
from rondo.maths.trees import Array

_NO_BARRIERS = np.zeros(0, bool)


@dataclass(slots=True)
class Transitions:
    """Sampled entries, and where up to n steps led from each."""

    rows: Array
    next_rows: Array  # The row itself where the agent terminated.
    rewards: Array  # Discounted sums.
    discounts: Array  # What the value at `next_rows` counts for: 0 after a termination.
    weights: Array  # Importance weights; all 1 unless sampling is prioritised.


class StepSampler:
    """Draws single steps, uniformly or by the replay's priorities. It takes only closed entries
    that still have the `history` entries before them."""

    def __init__(self, replay: Replay, history: int = 0) -> None:
        self._replay, self._history = replay, history

    def sample(
        self,
        generator: np.random.Generator,
        count: int,
        n_step: int,
        gamma: float,
        *,
        beta: float = 1.0,
        transform_rewards: Callable[[Array], Array] | None = None,
    ) -> Transitions | None:
        """`count` entries, or None if there are none to take.

        The n steps stop early at the end of an episode or of what is known, and at entries marked
        in the column `barrier`, if there is one. Each reward is transformed before it is summed.
        """
        replay, rows = self._replay, self._draw(generator, count)
        if rows is None:
            return None
        if transform_rewards is None:
            next_rows, rewards, discounts = self._look_ahead(rows, n_step, gamma)
        else:
            next_rows, rewards, discounts = self._step_by_step(
                rows, n_step, gamma, transform_rewards
            )
        rewards = rewards.reshape(count, *replay.columns["rewards"].shape[1:])
        if replay.priorities is None:
            return Transitions(rows, next_rows, rewards, discounts, np.ones(count, np.float32))
        return Transitions(
            rows, next_rows, rewards, discounts, replay.priorities.weights(rows, beta)
        )

    def _look_ahead(self, rows: Array, n_step: int, gamma: float) -> tuple[Array, Array, Array]:
        replay = self._replay
        rewards = replay.columns["rewards"].reshape(replay.capacity, -1)
        barriers = replay.columns.get("barrier", _NO_BARRIERS)
        return look_ahead(rows, replay.next, rewards, barriers, n_step, gamma)

    def _step_by_step(
        self, rows: Array, n_step: int, gamma: float, transform: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array]:
        reached, rewards, discounts = self._look_ahead(rows, 1, gamma)
        total, replay = transform(rewards).astype(np.float32), self._replay
        for _ in range(n_step - 1):
            goes_on = (discounts > 0) & (replay.next[reached] != OPEN)
            if "barrier" in replay.columns:
                goes_on &= ~replay.columns["barrier"][reached]
            reached[goes_on], rewards, discount = self._look_ahead(reached[goes_on], 1, gamma)
            total[goes_on] += discounts[goes_on, None] * transform(rewards)
            discounts[goes_on] *= discount
        return np.where(discounts > 0, reached, rows), total, discounts

    def _propose(self, generator: np.random.Generator, count: int) -> Array:
        replay = self._replay
        if replay.priorities is not None:
            return replay.priorities.draw(generator, count)
        return replay.rows_at((generator.random(count) * len(replay)).astype(np.int64))

    def _is_usable(self, rows: Array) -> Array:
        closed: Array = self._replay.next[rows] != OPEN
        return closed & self._replay.history(rows, self._history)[1] if self._history else closed

    def _draw(self, generator: np.random.Generator, count: int) -> Array | None:
        if not len(self._replay):
            return None
        rows = self._propose(generator, count)
        for _ in range(8):
            unusable = (~self._is_usable(rows)).nonzero()[0]
            if not len(unusable):
                return rows
            rows[unusable] = self._propose(generator, len(unusable))
        # Few entries are usable, as in a ring that has only just begun: find them all.
        stored = self._replay.rows_at(np.arange(len(self._replay)))
        candidates, unusable = (
            stored[self._is_usable(stored)],
            np.flatnonzero(~self._is_usable(rows)),
        )
        if not len(candidates):
            return None
        rows[unusable] = generator.choice(candidates, len(unusable))
        return rows
