"""One small task in several forms, and tiny configs of every algorithm."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rondo import AlgorithmConfig, PolicySpec, PPOConfig
from rondo.registry import algorithm_config_class

OFFLINE = "BC", "MARWIL", "IQL", "CQL"
LAG = "diff_num_grad_updates_vs_sampler_policy"


class Task(gymnasium.Env):
    """Four steps, each paying up to 1 for matching the sign of obs[0]: with option 0 or 1, or
    with 12 or 18. It refuses illegal actions, and logs (obs, info, action, reward)."""

    observation_space = spaces.Box(-1, 1, (3,))

    def __init__(self, kind="discrete"):
        self.kind, self.log = kind, []
        box = spaces.Box(10, 20, (2,), np.float64)
        self.action_space = box if kind == "box" else spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._look()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.kind == "box":
            assert action.dtype == np.float64
            reward = 1 - np.abs(action - best(self.obs, "box")).mean() / 3
        else:
            assert not self.info or self.info["action_mask"][action], "a forbidden action"
            reward = action == best(self.obs)
        self.log.append((self.obs, self.info, action, float(reward)))
        self.t += 1
        obs, info = self._look()
        over, terminal = self.t == 4, bool(obs[2] > 0)
        return obs, float(reward), over and terminal, over and not terminal, info

    def _look(self):
        self.obs, self.info = self.np_random.uniform(-1, 1, 3).astype(np.float32), {}
        self.obs[0] = np.sign(self.obs[0])
        if self.kind == "masked":
            self.info = {"action_mask": self.np_random.permutation(np.int8([1, 1, 0, 0]))}
        return self.obs, self.info


def best(obs, kind="discrete"):
    return np.full(2, 15.0 + 3 * np.sign(obs[0])) if kind == "box" else int(obs[0] > 0)


def tiny(name, env=Task, kind=None, **settings):
    """An iteration is 30 env steps, so it ends in the middle of episodes, and always updates."""
    fields = algorithm_config_class(name).settings_class.model_fields
    small = {
        "algorithm": name,
        "seed": 0,
        "num_env_runners": 0,
        "num_envs_per_env_runner": 2,
        "model_config": {"fcnet_hiddens": [16]},
        "train_batch_size": 30,
        "min_sample_timesteps_per_iteration": 30,
    }
    if "replay_buffer_config" in fields:
        small |= {
            "train_batch_size": 10,
            "training_intensity": 1,
            "num_steps_sampled_before_learning_starts": 0,
            "replay_buffer_config": {"capacity": 500},
        }
    if "twin_q" in fields and name in OFFLINE:
        small["train_batch_size"] = 10
    if "num_epochs" in fields:
        small["num_epochs"] = 1
    if env is not None:
        small |= {"env": env, "env_config": {"kind": kind} if kind else {}}
    return AlgorithmConfig.from_dict(small).update_from_dict(settings)


def scripted(env, act, **env_config):
    config = PPOConfig().environment(env, env_config=env_config).debugging(seed=0)
    config.env_runners(num_envs_per_env_runner=1)
    return config.multi_agent(policies={"bot": PolicySpec(act=act)})


def demonstrate(out, act="random", episodes=12, env=Task, **env_config):
    with scripted(env, act, **env_config).build() as algo:
        return algo.record(out, episodes, explore=True)


def score(algo):
    """The greedy policy's mean reward for a step of Task."""
    return algo.evaluate(episodes=10, seed=10_000)["env_runners"]["episode_return_mean"] / 4
