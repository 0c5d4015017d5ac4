"""Samplers, which choose the entries of a replay that one update learns from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rondo.experience.linking import OPEN, look_ahead
from rondo.experience.replay import Replay
from rondo.experience.sequences import follow_sequences
from rondo.maths.trees import Array, Tree

_NO_BARRIERS = np.zeros(0, bool)
RewardTransform = Callable[[Array], Array]


@dataclass(slots=True)
class Sequences:
    """The sequences in which sampled entries lie."""

    rows: Array  # Those of all sequences, end to end.
    lengths: Array
    now: Array  # The place in `rows` of each sampled entry,
    next: Array  # and of the entry that its n steps led to.


@dataclass(slots=True)
class Relabelling:
    """The sampled entries that are to be seen with another goal."""

    which: Array  # Their places in the sample.
    goals: Tree
    rewards: Array  # Of their own steps, under those goals.


@dataclass(slots=True)
class Transitions:
    """Sampled entries, and where up to n steps led from each."""

    rows: Array
    next_rows: Array  # The row itself where the agent terminated.
    rewards: Array  # Discounted sums.
    discounts: Array  # What the value at `next_rows` counts for: 0 after a termination.
    weights: Array  # Importance weights.
    sequences: Sequences | None = None
    relabelling: Relabelling | None = None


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
        transform_rewards: RewardTransform | None = None,
    ) -> Transitions | None:
        """`count` entries, or None if there are none to take.

        The n steps stop early at the end of an episode or of what is known, and at entries marked
        in the column `barrier`, if there is one. Each reward is transformed before it is summed.
        """
        rows = self._draw(generator, count)
        if rows is None:
            return None
        return self._complete(generator, rows, n_step, gamma, beta, transform_rewards)

    def _complete(
        self,
        generator: np.random.Generator,
        rows: Array,
        n_step: int,
        gamma: float,
        beta: float,
        transform: RewardTransform | None,
    ) -> Transitions:
        """The transitions of the drawn rows."""
        priorities = self._replay.priorities
        weights = priorities.weights(rows, beta) if priorities else np.ones(len(rows), np.float32)
        return Transitions(rows, *self._outcomes(rows, n_step, gamma, transform), weights)

    def _outcomes(
        self, rows: Array, n_step: int, gamma: float, transform: RewardTransform | None
    ) -> tuple[Array, Array, Array]:
        if transform is None:
            next_rows, rewards, discounts = self._look_ahead(rows, n_step, gamma)
        else:
            next_rows, rewards, discounts = self._step_by_step(rows, n_step, gamma, transform)
        shape = self._replay.columns["rewards"].shape[1:]
        return next_rows, rewards.reshape(len(rows), *shape), discounts

    def _look_ahead(self, rows: Array, n_step: int, gamma: float) -> tuple[Array, Array, Array]:
        replay = self._replay
        rewards = replay.columns["rewards"].reshape(replay.capacity, -1)
        barriers = replay.columns.get("barrier", _NO_BARRIERS)
        return look_ahead(rows, replay.next, rewards, barriers, n_step, gamma)

    def _step_by_step(
        self, rows: Array, n_step: int, gamma: float, transform: RewardTransform
    ) -> tuple[Array, Array, Array]:
        reached, rewards, discounts = self._look_ahead(rows, 1, gamma)
        replay = self._replay
        total = transform(rewards).astype(np.float32)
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
        candidates = stored[self._is_usable(stored)]
        unusable = np.flatnonzero(~self._is_usable(rows))
        if not len(candidates):
            return None
        rows[unusable] = generator.choice(candidates, len(unusable))
        return rows


class SequenceSampler(StepSampler):
    """Draws sequences of up to `length` steps, until there are at least as many steps as asked for.

    Each lies at a random offset around an entry that is drawn as a single step would be. A sequence
    is thus drawn in proportion to its length, which the weights undo. So all steps count alike,
    those near an episode's ends too.
    """

    def __init__(self, replay: Replay, history: int, length: int, burn_in: int) -> None:
        super().__init__(replay, history)
        self._length, self._burn_in = length, burn_in

    def _complete(
        self,
        generator: np.random.Generator,
        rows: Array,
        n_step: int,
        gamma: float,
        beta: float,
        transform: RewardTransform | None,
    ) -> Transitions:
        replay, offsets = self._replay, generator.integers(self._length, size=len(rows))
        links = replay.next, replay.previous, replay.oldest
        matrix, bounds = follow_sequences(
            rows, offsets, *links, self._length, self._burn_in, n_step, self._history
        )
        begins, ends, lengths = bounds.T
        steps = np.arange(matrix.shape[1])
        is_real = steps < lengths[:, None]
        now = np.flatnonzero(((begins[:, None] <= steps) & (steps < ends[:, None]))[is_real])
        whole = matrix[is_real]
        rows, counts = whole[now], ends - begins
        next_rows, rewards, discounts = self._outcomes(rows, n_step, gamma, transform)
        later = np.minimum(now + n_step, (lengths.cumsum() - 1).repeat(counts))
        sequences = Sequences(whole, lengths.copy(), now, np.where(next_rows == rows, now, later))
        weights = (counts.mean() / counts).repeat(counts).astype(np.float32)
        if replay.priorities is not None:
            weights *= replay.priorities.weights(rows, beta, counts)
        return Transitions(rows, next_rows, rewards, discounts, weights, sequences)
