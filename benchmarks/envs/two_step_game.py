"""The two-step game, whose best play a sum of the agents' values cannot find."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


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
