"""How often a greedy tic-tac-toe policy loses to random play: exactly, from the game's tree.

A hundred games could not tell 2% from 4%, and the tree has only about a thousand leaves.
"""

from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pettingzoo

from benchmarks.learning.scores import Score
from rondo import Algorithm, Policy


def chance_of_losing(policy: Policy, seat: int) -> float:
    """Against uniformly random legal moves. Seat 0 moves first."""
    with closing(pettingzoo.make("aec", "classic/tictactoe-v3")) as env:
        player, known = env.possible_agents[seat], dict[bytes, float]()

        def after(moves: list[int]) -> float:
            env.reset()  # The env cannot take a move back.
            for move in moves:
                env.step(move)
            if env.terminations[player]:
                return float(env.rewards[player] < 0)
            obs = env.observe(env.agent_selection)
            board = obs["observation"].tobytes()
            if board not in known:
                ours = env.agent_selection == player
                options = [policy.act(obs)] if ours else np.flatnonzero(obs["action_mask"])
                known[board] = fmean(after([*moves, int(move)]) for move in options)
            return known[board]

        return after([])


@dataclass(frozen=True)
class LossMargin:
    """The smaller of the two seats' margins below the loss rates allowed: 0 or more passes."""

    first: float
    second: float

    def __call__(self, algo: Algorithm, steps: int) -> Score:
        policy = algo.get_policy(algo.trained_policies[0])
        first, second = chance_of_losing(policy, 0), chance_of_losing(policy, 1)
        return Score(min(self.first - first, self.second - second), f"{first:.1%} / {second:.1%}")
