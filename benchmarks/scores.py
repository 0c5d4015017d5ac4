"""The ways in which a learning reference is scored. Higher is better in all of them."""

import math
from dataclasses import dataclass
from typing import Protocol

from rondo import Algorithm
from rondo.reporting.metrics import Result


@dataclass(frozen=True)
class Score:
    value: float
    text: str


class Scorer(Protocol):
    def __call__(self, algo: Algorithm, result: Result, last: bool) -> Score | None:
        """None means that the run is not yet worth scoring. The `last` check always is."""


def training_mean(algo: Algorithm, result: Result, last: bool) -> Score | None:
    """The mean return of the last 100 training episodes."""
    mean = result["env_runners"]["episode_return_mean"]
    return None if mean is None else Score(mean, f"{mean:,.1f}")


@dataclass(frozen=True)
class GreedyMean:
    """The mean return of 100 new episodes without exploration.

    They can cost more than the training between two checks, so they are played only once a few
    other episodes, which do not count, average `near` or better.
    """

    near: float = -math.inf
    trial_episodes: int = 10
    policy: str | None = None  # Whose return counts; None for everyone's.
    agents: int = 1  # What the return is divided by, where the mark is for each agent.

    def __call__(self, algo: Algorithm, result: Result, last: bool) -> Score | None:
        if not last and self._mean(algo, self.trial_episodes) < self.near:
            return None
        mean = self._mean(algo, 100)
        return Score(mean, f"{mean:,.1f}")

    def _mean(self, algo: Algorithm, episodes: int) -> float:
        scores = algo.evaluate(episodes)["env_runners"]
        if self.policy is None:
            return scores["episode_return_mean"] / self.agents
        return scores["module_episode_returns_mean"][self.policy] / self.agents
