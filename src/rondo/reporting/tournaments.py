"""`tournaments.jsonl`: a line for each tournament, with the games from which its figures follow."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from rondo.maths.ratings import fit_ratings

TOURNAMENTS_FILE = "tournaments.jsonl"


class Tournament(BaseModel):
    """A round robin, in which player i won `wins[i][j]` of its `episodes` games against j."""

    env: str
    seed: int
    episodes: int = Field(ge=1)
    players: list[str] = Field(min_length=2)
    wins: list[list[NonNegativeInt]]

    @model_validator(mode="after")
    def _require_square(self) -> Self:
        wins = np.array(self.wins)
        if wins.shape != (len(self.players),) * 2 or (wins + wins.T).max() > self.episodes:
            raise ValueError("the wins do not fit the players and the episodes")
        return self

    def table(self) -> dict[str, Any]:
        """The result of `rondo.tournament`, with the players in the order of their ratings."""
        wins = np.array(self.wins)
        draws = (self.episodes - wins - wins.T) * (1 - np.eye(len(wins)))
        ratings, margins = fit_ratings(wins + draws / 2)
        ranked = {int(i): self.players[i] for i in np.argsort(-ratings, kind="stable")}

        def rates(counts: Any) -> dict[str, dict[str, float]]:
            return {
                one: {b: float(counts[i, j] / self.episodes) for j, b in ranked.items() if j != i}
                for i, one in ranked.items()
            }

        return {
            "ratings": {name: float(ratings[i]) for i, name in ranked.items()},
            "intervals": {
                name: [float(ratings[i] - margins[i]), float(ratings[i] + margins[i])]
                for i, name in ranked.items()
            },
            "win_rates": rates(wins),
            "draw_rates": rates(draws),
            "episodes": self.episodes,
        }
