"""A league's records, and whom they have each learner play next."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rondo.maths.ratings import BASE_RATING, elo_gain
from rondo.maths.trees import State


class Standings:
    """Every policy's Elo rating, and each learner's recent score against each opponent.

    A game's weight in a score fades over about `window` later games of the same pair."""

    def __init__(self, learners: Sequence[str], window: int) -> None:
        self._fading, self._ratings = 1 - 1 / window, dict[str, float]()
        # By learner and opponent: the points, and the games.
        self._records: dict[str, dict[str, list[float]]] = {learner: {} for learner in learners}

    def rating(self, policy_id: str) -> float:
        """A policy's Elo rating."""
        return self._ratings.get(policy_id, BASE_RATING)

    def add(self, returns: Mapping[str, float]) -> None:
        """Count a game, given each policy's return. One that had no two policies is left out."""
        if len(returns) != 2 or not self._records.keys() & returns.keys():
            return
        (one, its), (other, theirs) = returns.items()
        score = 0.5 if its == theirs else float(its > theirs)
        gain = elo_gain(self.rating(one), self.rating(other), score)
        self._ratings |= {one: self.rating(one) + gain, other: self.rating(other) - gain}
        for learner, opponent, points in (one, other, score), (other, one, 1 - score):
            if learner in self._records:
                total, games = self._records[learner].get(opponent, (0.0, 0.0))
                record = [self._fading * total + points, self._fading * games + 1]
                self._records[learner][opponent] = record

    def enter_snapshot(self, snapshot: str, learner: str) -> None:
        """Give a new snapshot its learner's rating, and drop the records of the one it replaces."""
        self._ratings[snapshot] = self.rating(learner)
        for records in self._records.values():
            records.pop(snapshot, None)

    def priorities(self, learner: str, opponents: Sequence[str]) -> dict[str, float]:
        """PFSP's weights (Vinyals et al. 2019): the square of the share of the points that each
        opponent takes from the learner. One more game counts as drawn, so none falls to 0."""
        records = {name: self._records[learner].get(name, [0.0, 0.0]) for name in opponents}
        return {
            name: (1 - (won + 0.5) / (games + 1)) ** 2 for name, (won, games) in records.items()
        }

    def get_state(self) -> State:
        """The ratings and the records."""
        records = {learner: dict(by_opponent) for learner, by_opponent in self._records.items()}
        return {"ratings": dict(self._ratings), "records": records}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._ratings, saved = dict(state.get("ratings", {})), state.get("records", {})
        self._records = {learner: dict(saved.get(learner, {})) for learner in self._records}


def draw_opponents(
    weights: Mapping[str, float], count: int, generator: np.random.Generator
) -> dict[str, float]:
    """At most `count` of the opponents, with weights under which each is met, on average, as often
    as under the given ones. The draws are evenly spaced, so none comes twice without need."""
    names = list(weights)
    order = generator.permutation(len(names))
    bounds = np.cumsum([weights[names[place]] for place in order])
    points = (np.arange(count) + generator.random()) / count * bounds[-1]
    drawn = Counter(order[np.searchsorted(bounds, points)].tolist())
    return {names[place]: float(times) for place, times in sorted(drawn.items())}
