"""Modules as users write them, for the observations of `Task` unless they say otherwise."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical, Normal

import rondo
from tests.algorithms.task import Task, tiny


def config_of(algorithm, module, env=Task, kind=None, **settings):
    """A tiny config in which `module` is the network."""
    config = tiny(algorithm, env, kind, module=module)
    return config.update_from_dict({"model_config": rondo.UNSET}).update_from_dict(settings)


def weights(algo, policy_id="default_policy"):
    return algo.get_weights()[policy_id]


def moved(before, after):
    """The names of the weights that differ."""
    return {name for name in before if not np.array_equal(before[name], after[name])}


def width_of(space):
    return int(space.n) if isinstance(space, spaces.Discrete) else space.shape[0]


class Plain(rondo.Module):
    """It gives every output, so that it suits any algorithm."""

    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.body = self.make_body(spaces.flatdim(observation_space))
        self.head, self.value = nn.Linear(8, width_of(action_space)), nn.Linear(8, 1)
        if isinstance(action_space, spaces.Box):
            self.log_std = nn.Parameter(torch.zeros(action_space.shape))

    def make_body(self, inputs):
        return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh())

    def forward(self, obs, state):
        return self.heads(self.body(obs))

    def heads(self, features):
        logits = self.head(features)
        return {"logits": logits, "q_values": logits, "value": self.value(features).squeeze(1)}


def edited(edit, base=Plain):
    """A class whose outputs are `edit(outputs)`."""

    class Edited(base):
        def forward(self, obs, state):
            return edit(super().forward(obs, state))

    return Edited


class Torchy(Plain):
    """The same policy as one of torch's distributions."""

    def heads(self, features):
        outputs = super().heads(features)
        logits = outputs["logits"]
        is_box = hasattr(self, "log_std")
        given = Normal(logits, self.log_std.exp()) if is_box else Categorical(logits=logits)
        return {"distribution": given, "value": outputs["value"]}


class Duck:
    """A distribution with no more than it must have."""

    def __init__(self, inner):
        self.sample, self.log_prob, self.mode = inner.sample, inner.log_prob, inner.mode


class Ducky(Plain):
    def heads(self, features):
        outputs = super().heads(features)
        given = Duck(Categorical(logits=outputs["logits"]))
        return {"distribution": given, "value": outputs["value"]}


class Remembering(Plain):
    """Its memory is one tensor."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cell = nn.GRUCell(8, 8)

    def initial_state(self):
        return torch.zeros(8)

    def forward(self, obs, state):
        state = self.cell(self.body(obs), state)
        return {**self.heads(state), "state": state}


class Windowed(Torchy):
    """Its memory is a dict: the last two features, which start learnt, and a count of steps."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.start = nn.Parameter(torch.zeros(2, 8))

    def initial_state(self):
        return {"window": self.start.tanh(), "steps": torch.tensor(0)}

    def forward(self, obs, state):
        assert state["steps"].dtype == torch.int64
        features = self.body(obs)
        recalled = state["window"].sum(1) / (1 + state["steps"][:, None])
        window = torch.cat([state["window"][:, 1:], features[:, None]], 1)
        after = {"window": window, "steps": state["steps"] + 1}
        return {**self.heads(features + recalled), "state": after}


class Critic(nn.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        is_box, width = isinstance(action_space, spaces.Box), width_of(action_space)
        self.layers = nn.Sequential(
            nn.Linear(observation_space.shape[0] + width * is_box, 32),
            nn.ReLU(),
            nn.Linear(32, 1 if is_box else width),
        )

    def forward(self, obs, actions):
        return self.layers(obs if actions is None else torch.cat([obs, actions], 1))


class Trunk(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8), nn.Tanh())


class OnTrunk(Plain):
    def __init__(self, observation_space, action_space, model_config, trunk):
        super().__init__(observation_space, action_space, model_config)
        self.body = trunk
