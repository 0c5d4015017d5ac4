"""A small env with any action space, and the only access to private attributes in these tests."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rondo import PPOConfig

ACTIONS = {
    "discrete": spaces.Discrete(4),
    "multi": spaces.MultiDiscrete([3, 2, 4]),
    "box": spaces.Box(-1, 1, (3,)),
    "mixed": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3), spaces.MultiBinary(2)]),
}


class NoiseEnv(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def __init__(self, actions="discrete", reward=1.0):
        self.action_space, self.reward = ACTIONS.get(actions, spaces.Discrete(2)), reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.standard_normal(5, np.float32), {}

    def step(self, action):
        obs = self.np_random.standard_normal(5, np.float32)
        return obs, self.reward * float(obs[0]), bool(obs[1] > 1), bool(obs[2] > 1), {}


def build(actions="discrete", **settings):
    small = {"num_envs_per_env_runner": 2, "train_batch_size": 64, "num_epochs": 1, "seed": 0}
    env = {"env": NoiseEnv, "env_config": {"actions": actions}}
    return PPOConfig.from_dict(env | small | settings).build()


def learner_of(algo):
    (learner,) = algo._engine.policy_manager.learners
    return learner
