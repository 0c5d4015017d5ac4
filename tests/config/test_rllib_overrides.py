"""Methods that only RLlib would call are refused on configs, modules and connectors."""

import pytest
from torch import nn

from rondo import ConfigError, Module, PPOConfig
from rondo.connectors import Connector


class Linear(Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, obs, state):
        outputs = self.layer(obs)
        return {"logits": outputs[:, :2], "value": outputs[:, 2]}


class Unchanged(Connector):
    def __call__(self, batch, context):
        return batch


def build(cls):
    config = (cls if issubclass(cls, PPOConfig) else PPOConfig)().environment("CartPole-v1")
    if issubclass(cls, Module):
        config.rl_module(module=cls)
    if issubclass(cls, Connector):
        config.connectors(env_to_module=[cls()])
    return config.build()


@pytest.mark.parametrize(
    ("base", "name", "advice"),
    [
        (PPOConfig, "get_default_learner_class", "`default_learner`"),
        (Linear, "get_initial_state", "def initial_state"),
        (Unchanged, "recompute_output_observation_space", "def output_space"),
    ],
)
def test_it_is_refused_with_what_to_write(base, name, advice):
    mine = type("Mine", (base,), {name: lambda self: None, "__module__": __name__})
    with pytest.raises(ConfigError, match=f"Mine.{name} would never be called.*{advice}"):
        build(mine)


def test_a_helper_may_have_such_a_name():
    class Helped(Linear):
        def compute_values(self, outputs):
            return outputs * 0

        def forward(self, obs, state):
            return {key: self.compute_values(x) for key, x in super().forward(obs, state).items()}

    with build(Helped) as algo:
        assert algo.get_policy().act([1.0, 2.0, 3.0, 4.0]) == 0
