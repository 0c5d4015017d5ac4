"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495): a step is also learnt from as if
its goal had been one that its episode went on to achieve."""

from collections.abc import Callable

import numpy as np

from rondo.experience.linking import OPEN, TERMINATED
from rondo.experience.replay import Replay
from rondo.experience.samplers import Relabelling, RewardTransform, StepSampler, Transitions
from rondo.maths.compiling import checked_kernel
from rondo.maths.trees import Array, Columns, Tree, take

ACHIEVED = "next_achieved_goal"  # The column of what each step achieved.
HORIZON = 1000  # A goal comes from at most so many steps ahead.
# From batches of achieved goals, desired goals and infos: the rewards, and which steps terminate.
Judge = Callable[[Tree, Tree, Columns], tuple[Array, Array]]


@checked_kernel
def pick_later_steps(
    rows: Array, shares: Array, ring_next: Array, horizon: int
) -> tuple[Array, Array]:
    """For each row, the closed entry that lies this share of the way from it to the last known one
    of its episode, and how many steps away that is."""
    picked, distances = np.empty_like(rows), np.empty_like(rows)
    path = np.empty(horizon, np.int64)
    for index in range(len(rows)):
        row, size = rows[index], 0
        while size < horizon and ring_next[row] != OPEN:
            path[size], size = row, size + 1
            if ring_next[row] == TERMINATED:
                break
            row = ring_next[row] % len(ring_next)
        distances[index] = min(int(shares[index] * size), size - 1)
        picked[index] = path[distances[index]]
    return picked, distances


class HindsightSampler(StepSampler):
    """Draws single steps, and gives `share` of them a goal that was achieved at that step or a
    later one: any of them alike (the paper's "future" strategy), or with `final` the last.

    A relabelled step's n steps stop at its goal. They terminate where `judge` says so, and where
    the episode did.
    """

    def __init__(
        self, replay: Replay, history: int, judge: Judge, share: float, final: bool
    ) -> None:
        super().__init__(replay, history)
        self._judge, self._share, self._final = judge, share, final

    def _complete(
        self,
        generator: np.random.Generator,
        rows: Array,
        n_step: int,
        gamma: float,
        beta: float,
        transform: RewardTransform | None,
    ) -> Transitions:
        replay = self._replay
        sampled = super()._complete(generator, rows, n_step, gamma, beta, transform)
        which = np.flatnonzero(generator.random(len(rows)) < self._share)
        if not len(which):
            return sampled
        shares = np.ones(len(which)) if self._final else generator.random(len(which))
        picked, distances = pick_later_steps(rows[which], shares, replay.next, HORIZON)
        goals = take(replay.columns[ACHIEVED], picked)
        sampled.next_rows[which] = rows[which]
        sampled.rewards[which] = 0
        sampled.discounts[which] = 1
        for step in range(n_step):
            at, infos = sampled.next_rows[which], replay.columns.get("infos", {})
            rewards, ends = self._judge(take(replay.columns[ACHIEVED], at), goals, take(infos, at))
            if not step:
                sampled.relabelling = Relabelling(which, goals, rewards)
            ends = ends | (replay.next[at] == TERMINATED)
            rewards = rewards if transform is None else transform(rewards)
            sampled.rewards[which] += sampled.discounts[which] * rewards
            sampled.discounts[which] *= gamma * ~ends
            sampled.next_rows[which] = np.where(
                ends, rows[which], replay.next[at] % replay.capacity
            )
            if not len(going := np.flatnonzero(~ends & (distances > step))):
                break
            which, distances, goals = which[going], distances[going], take(goals, going)
        return sampled
