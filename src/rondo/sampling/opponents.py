"""The mapping function of self-play, and the lineup that it draws from."""

import dataclasses
from bisect import bisect
from collections.abc import Hashable
from itertools import accumulate
from typing import Any

from rondo.sampling.episodes import Episode


@dataclasses.dataclass(frozen=True)
class Lineup:
    """The opponents in play. Runners hold no other snapshots, except to finish an episode.

    weights: for each learning policy, how often it meets each opponent.
    number: counts the lineups that were drawn from a larger pool.
    for_evaluation: another, which changes only as the pool grows.
    """

    weights: dict[str, dict[str, float]]
    number: int = 0
    for_evaluation: "Lineup | None" = None

    def __contains__(self, policy_id: str) -> bool:
        return any(policy_id in opponents for opponents in self.weights.values())

    def owner_of(self, policy_id: str) -> str | None:
        """The learner that a policy is a snapshot of, if it is one."""
        owner, _, place = policy_id.rpartition("_v")
        return owner if place.isdecimal() and owner in self.weights else None


@dataclasses.dataclass
class OpponentDraw:
    """A mapping function: in each episode, `policy` takes a random side, and one opponent, drawn
    uniformly, takes the other. With probability `mirror` that is `policy` itself.

    Under `SelfPlay`, its lineup says who plays whom, among these policies and any `rivals`, which
    are the league's other learners."""

    policy: str
    opponents: list[str]
    first_side: list[Hashable]
    mirror: float
    rivals: list[str] = dataclasses.field(default_factory=list)

    def __call__(self, agent_id: Hashable, episode: Episode) -> str:
        """The id of the policy that plays this agent in this episode."""
        is_first = agent_id in self.first_side
        for other, policy_id in episode.policies.items():
            if (other in self.first_side) == is_first:  # The lineup may have changed since.
                return policy_id
        seat, kind, pick, whose = episode.generator().random(4)
        lineup: Lineup | None = getattr(episode.mapper, "lineup", None)
        weights = lineup.weights if lineup else {}
        if list(weights) != [self.policy, *self.rivals]:
            weights = {self.policy: dict.fromkeys(self.opponents, 1.0)}
        learner = list(weights)[int(whose * len(weights))]
        if is_first == (seat < 0.5) or kind < self.mirror:
            return learner
        bounds = list(accumulate(weights[learner].values()))
        return list(weights[learner])[bisect(bounds, pick * bounds[-1], hi=len(bounds) - 1)]

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this mapping again."""
        return {k: v for k, v in dataclasses.asdict(self).items() if k != "rivals" or v}
