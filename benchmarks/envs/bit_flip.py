"""The task of Andrychowicz et al. 2017, which no one solves by chance: flip bits into a goal."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Each action flips one bit, and costs 1 unless that reaches the goal. There are as many steps
    as bits."""

    def __init__(self, bits: int = 20) -> None:
        pattern = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = spaces.Discrete(bits)
        self.size = bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.bits[action] ^= 1
        self.steps += 1
        arrived = bool(self.compute_terminated(self.bits, self.goal, {}))
        reward, is_late = arrived - 1.0, self.steps >= self.size and not arrived
        return self._observe(), reward, arrived, is_late, {"is_success": arrived}

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observe(self) -> dict[str, Any]:
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}
