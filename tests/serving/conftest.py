from contextlib import ExitStack
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rondo import DQNConfig, PolicySpec, PPOConfig, SACConfig
from rondo.connectors import AgentIdOneHot, FrameStacking
from rondo.serving.server import open_server

BOX = spaces.Box(-1, 1, (3,))


class Plain(gymnasium.Env):
    """Random observations, in episodes of four steps."""

    def __init__(self, observations=BOX, actions=spaces.Discrete(3), masked=False):  # noqa: B008
        self.observation_space, self.action_space = observations, actions
        self.info = {"action_mask": np.array([1, 1, 0])} if masked else {}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), self.info

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 4, False, self.info


NESTED = {
    "observations": spaces.Dict({"at": BOX, "kind": spaces.Discrete(2)}),
    "actions": spaces.Dict({"force": spaces.Box(0, 10, (2,)), "tool": spaces.Discrete(2, start=1)}),
}
MEMORY = {"use_lstm": True, "lstm_cell_size": 8, "lstm_use_prev_reward": True}
CONFIGS = {
    "plain": lambda: PPOConfig().environment(Plain),
    "dqn": lambda: DQNConfig().environment(Plain).training(epsilon=0.3),
    "box": lambda: SACConfig().environment(Plain, env_config={"actions": spaces.Box(0, 10, (1,))}),
    "nested": lambda: PPOConfig().environment(Plain, env_config=NESTED),
    "memory": lambda: (
        PPOConfig()
        .environment(Plain, env_config={"masked": True})
        .rl_module(model_config=MEMORY | {"lstm_use_prev_action": True})
        .connectors(env_to_module=[FrameStacking(2)])
        .training(train_batch_size=16, num_epochs=1)
    ),
    "team": lambda: (
        PPOConfig()
        .environment("mpe/simple_tag-v4")
        .connectors(env_to_module=[AgentIdOneHot()])
        .multi_agent(
            policies={"a/b": PolicySpec(), "prey": PolicySpec(), "bot": PolicySpec(act="random")},
            policy_mapping={"adversary_0": "bot", "adversary_*": "a/b", "*": "prey"},
        )
    ),
}


def config_of(name):
    config = CONFIGS[name]().rl_module(model_config={"fcnet_hiddens": [8]})
    return config.env_runners(num_envs_per_env_runner=1).debugging(seed=0)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """From a name in CONFIGS to a checkpoint, whose weights make actions depend on the input."""

    @cache
    def saved(name):
        with config_of(name).build() as algo:
            if name == "memory":
                algo.train()
            generator, weights = np.random.default_rng(0), algo.get_weights(algo.trained_policies)
            for arrays in weights.values():
                for key in (key for key in arrays if "weight" in key):
                    arrays[key] = generator.normal(0, 0.5, arrays[key].shape)
            algo.set_weights(weights)
            return algo.save(tmp_path_factory.mktemp(name) / "saved")

    return saved


@pytest.fixture
def serve():
    """`serve(path, **options)` gives the URL of a server that stops after the test."""
    with ExitStack() as running:

        def serve(path, **options):
            listener = running.enter_context(open_server(path, port=0, **options))
            listener.start()
            return listener.url

        serve.stop = running.close
        yield serve
