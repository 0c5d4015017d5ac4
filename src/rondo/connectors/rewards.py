"""Learner connectors that change rewards. Reported returns stay the env's own."""

import numpy as np

from rondo.config.fields import checked, number
from rondo.connectors.base import Connector, LearnerContext
from rondo.maths.moments import Moments
from rondo.maths.returns import linked_sums
from rondo.maths.trees import Array, Columns, State


class ClipRewards(Connector):
    """Clips rewards to between `low` and `high`; or, with `sign`, keeps only their signs."""

    places = ("learner",)

    def __init__(self, low: float = -1.0, high: float = 1.0, sign: bool = False) -> None:
        self.low, self.sign = checked("low", low, number), sign
        self.high = checked("high", high, number, least=self.low)

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        return {**batch, "rewards": self.transform_rewards(batch["rewards"])}

    def transform_rewards(self, rewards: Array) -> Array:
        """The clipped rewards."""
        return (np.sign(rewards) if self.sign else rewards).clip(self.low, self.high)


class ScaleRewards(Connector):
    """Divides rewards by the running deviation of the discounted return so far, R = gamma R + r
    (Engstrom et al. 2020, arXiv:2005.12729), and clips them to `clip`. With replay, rewards are
    stored unscaled, and scaled when they are sampled."""

    places = ("learner",)

    def __init__(self, clip: float = 10.0) -> None:
        self.clip = checked("clip", clip, number, least=0)
        self._moments = Moments(())
        self._carried = np.zeros(0)  # By slot, R where the last batch ended.

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        order, gamma = np.argsort(batch["slots"], kind="stable"), context.settings.gamma
        slots, goes_on = batch["slots"][order], ~batch["first"][order]
        rewards = batch["rewards"][order].reshape(len(order), -1).mean(axis=1, dtype=np.float64)
        self._carried = np.pad(self._carried, (0, max(0, slots[-1] + 1 - len(self._carried))))
        follows = np.append(False, slots[1:] == slots[:-1])
        rewards += gamma * self._carried[slots] * (goes_on & ~follows)
        earlier = np.where(follows & goes_on, np.arange(len(order)) - 1, -1)
        returns = linked_sums(rewards, np.full(len(order), gamma), earlier)
        self._carried[slots] = returns
        self._moments.add(returns)
        return {**batch, "rewards": self.transform_rewards(batch["rewards"])}

    @property
    def scale(self) -> float:
        """What rewards are divided by. Until returns have varied, it is 1."""
        return float(self._moments.deviation) or 1.0

    def transform_rewards(self, rewards: Array) -> Array:
        """The rewards at the current scale."""
        return (rewards / self.scale).clip(-self.clip, self.clip)

    def get_state(self) -> State:
        """The moments of the returns, and each slot's return so far."""
        return {**self._moments.get_state(), "carried": self._carried.copy()}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._moments.set_state(state)
        self._carried = np.array(state["carried"])
