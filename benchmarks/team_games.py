"""The two-step game, and a look-ahead player for connect four."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from benchmarks.scores import EPISODES, Score
from rondo import Algorithm, tournament


class TwoStepGame(ParallelEnv):
    """The game of Rashid et al. 2018. The first agent's first move picks one of two matrix games.
    One pays 7 whatever they do. The other pays 8 if both play 1, and otherwise at most 1.

    Each agent gets half of the payoff."""

    metadata: dict[str, Any] = {}
    possible_agents = ["first", "second"]
    state_space = Box(0, 1, (3,))
    PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

    def observation_space(self, agent: str) -> Discrete:
        return Discrete(3)

    def action_space(self, agent: str) -> Discrete:
        return Discrete(2)

    def state(self) -> np.ndarray:
        return np.eye(3, dtype=np.float32)[self.stage]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.agents, self.stage = list(self.possible_agents), 0
        return self._each(0), self._each({})

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        payoff = float(self.PAYOFFS[self.stage, actions["first"], actions["second"]])
        if is_over := self.stage > 0:
            self.agents = []
        else:
            self.stage = 1 + actions["first"]
        return tuple(map(self._each, (self.stage, payoff / 2, is_over, False, {})))

    def _each(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)


class LookAhead:
    """A connect-four player that wins if one move does, or else blocks a move that would win for
    the other side, or else plays at random."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.default_rng(seed)

    def __call__(self, obs: dict[str, np.ndarray]) -> int:
        board, legal = obs["observation"], np.flatnonzero(obs["action_mask"])
        landing = 5 - board.sum((0, 2))  # Row 0 is the top.
        for side in 0, 1:  # The mover's own stones come first.
            for column in legal:
                if _makes_four(board[:, :, side], landing[column], column):
                    return int(column)
        return int(self._generator.choice(legal))


def wins_against_look_ahead(algo: Algorithm, steps: int) -> Score:
    """The percentage of games that the greedy policy wins, moving first in half of them."""
    players = {"learnt": algo.get_policy(*algo.trained_policies), "look-ahead": LookAhead()}
    share = tournament(algo.config.env, players, EPISODES)["win_rates"]["learnt"]["look-ahead"]
    return Score(100 * share, f"{share:.0%}")


def _makes_four(stones: np.ndarray, row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        r, c, length = row + down, column + right, 0
        while 0 <= r < 6 and 0 <= c < 7 and stones[r, c]:
            r, c, length = r + down, c + right, length + 1
        return length

    return any(run(d, r) + run(-d, -r) >= 3 for d, r in ((0, 1), (1, 0), (1, 1), (1, -1)))
