"""The same task in other units."""

from dataclasses import dataclass

import gymnasium
import numpy as np


@dataclass(frozen=True)
class Units:
    """Observations become `factor * obs + offset`, and rewards `reward_factor * reward`."""

    factor: float
    offset: float
    reward_factor: float

    def make(self, env_id: str) -> gymnasium.Env:
        env = gymnasium.make(env_id)
        space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        env = gymnasium.wrappers.TransformObservation(
            env, lambda obs: obs * self.factor + self.offset, space
        )
        return gymnasium.wrappers.TransformReward(env, lambda r: float(r) * self.reward_factor)


LARGE, SMALL = Units(1e3, 1e4, 1e4), Units(1e-3, 0.0, 1e-4)
