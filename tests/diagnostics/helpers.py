"""An env with a dial for each thing that can go wrong, and runs on it."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

from rondo import AlgorithmConfig

OFF = {"normalize_observations": False, "normalize_rewards": False}


class Dials(gymnasium.Env):
    """It shows a sign and the time, times `units`. Each step pays `pay` times `rule`: "match" for
    an action near half the sign, "push" for a high action, and "noise" for nothing at all."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, rule="match", units=1.0, pay=1.0, length=5, box=False, delay=0.0):
        self.rule, self.units, self.pay, self.length, self.delay = rule, units, pay, length, delay
        self.box = box
        self.action_space = spaces.Box(-1, 1, (2,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        self.sign = 1 if self.np_random.random() < 0.5 else -1
        return np.float32([self.sign * self.units, self.time / self.length * self.units])

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        move = float(action[1]) if self.box else action - 0.5
        if self.rule == "noise":
            reward = self.np_random.normal()
        else:
            reward = move if self.rule == "push" else 1 - abs(move - self.sign / 2)
        self.time += 1
        return self.look(), self.pay * reward, self.time == self.length, False, {}


def config_of(algorithm="PPO", env=Dials, dials=None, **settings):
    """An iteration is 1,000 steps, so each one is checked."""
    config = AlgorithmConfig.from_dict(
        {
            "algorithm": algorithm,
            "env": env,
            "env_config": dials or {},
            "seed": 0,
            "num_envs_per_env_runner": 10,
            "min_sample_timesteps_per_iteration": 1000,
            "model_config": {"fcnet_hiddens": [16]},
            "silenced_diagnostics": ["slow_envs"],  # A busy machine makes any env slow.
        }
    )
    if hasattr(config, "replay_buffer_config"):
        few = {"train_batch_size": 50, "training_intensity": 1, "rollout_fragment_length": 10}
        config.update_from_dict(few | {"num_steps_sampled_before_learning_starts": 0})
    else:
        config.update_from_dict({"train_batch_size": 1000})
    return config.update_from_dict(settings)


def listed(result):
    return {found["code"]: found["message"] for found in result["diagnostics"]}


def diagnosed(iterations, *arguments, **settings):
    """The latest message of each diagnostic that any iteration listed."""
    found = {}
    with config_of(*arguments, **settings).build() as algo:
        for _ in range(iterations):
            found |= listed(algo.train())
    return found
