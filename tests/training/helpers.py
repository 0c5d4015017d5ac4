"""An env whose results can be worked out by hand, and a small config."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rondo import PPOConfig


class Ticker(gymnasium.Env):
    """Pays `pay` on each of `length` steps, whatever the action."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, config):
        self.length, self.pay = config.get("length", 5), config.get("pay", 2.0)
        self.place = config.worker_index, config.vector_index
        self.seeds, self.actions, self.closed = [], [], False

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.actions.append(int(action))
        obs = np.full(1, self.time, np.float32)
        return obs, self.pay, self.time == self.length, False, {"time": self.time}

    def close(self):
        self.closed = True


def small(env=Ticker, **settings):
    """An iteration is 20 steps of each of two envs, and four gradient steps."""
    sizes = {"num_envs_per_env_runner": 2, "train_batch_size": 40, "minibatch_size": 32}
    rest = {"env": env, "num_epochs": 2, "model_config": {"fcnet_hiddens": [8]}, "seed": 0}
    return PPOConfig.from_dict(sizes | rest | settings)


def untimed(result):
    return {key: value for key, value in result.items() if not key.startswith("time")}
