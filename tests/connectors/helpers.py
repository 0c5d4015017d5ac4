"""Small envs, spies, and the only code in these tests that drives a pipeline by hand."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from rondo import algorithms
from rondo.connectors import Connector, Context, LearnerContext
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.connectors.memory import Memory
from rondo.experience.table import Table
from rondo.maths.trees import count_rows, map_tree
from tests.support import PPO
from tests.toy_envs import AnySpaces

TWO_CHOICES = spaces.Discrete(2)


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def floats(*rows):
    return np.array(rows, np.float32)


class Bench:
    """Connectors bound to a space. Row i of each call belongs to agent i."""

    def __init__(self, space, *connectors, actions=TWO_CHOICES, agents=("a",)):
        self.pipeline = ActingPipeline("env_to_module", connectors, space, actions, agents)
        self.space, self._memory = self.pipeline.output_space, Memory(1000)

    def __call__(self, batch, **given):
        rows = count_rows(batch)
        usual = {"agents": np.zeros(rows, int), "first": np.zeros(rows, bool)}
        usual |= {"rewards": np.zeros(rows), "previous_actions": np.zeros((rows, 2))}
        context = Context(**usual | {name: np.array(value) for name, value in given.items()})
        return self.pipeline(batch, context, self._memory, np.arange(rows))


def learn_from(connector, columns, successors=(), tail=None, critic=None, **settings):
    """A learner connector's output for hand-made rows."""
    columns = {name: np.array(column) for name, column in columns.items()}
    table = Table(columns, tail or {}, np.array(successors))
    own = PPO.config(AnySpaces, **settings).settings
    return connector(dict(columns), LearnerContext(table, own, "default_policy", critic))


def policy_for(observations=None, actions=None, **settings):
    """An untrained PPO policy."""
    with PPO.config(lambda: AnySpaces(observations, actions), **settings).build() as algo:
        return algo.get_policy()


def spy_on_loss(recipe, note=lambda learner, batch: batch):
    """A learner class, and the list that gets `note(learner, batch)` before each of its losses."""
    notes = []

    class Spy(getattr(algorithms, f"{recipe.name}Learner")):
        def loss(self, batch):
            notes.append(note(self, batch))
            return super().loss(batch)

    return Spy, notes


def observed_in(batch):
    """The network input in a loss's batch, for a run with one policy."""
    return (batch["now"]["seen"][0][1] if "now" in batch else batch["obs"]).numpy()


def loss_and_gradient(learner, batch):
    loss, metrics = type(learner).__mro__[1].loss(learner, batch)
    parts = torch.autograd.grad(loss, list(learner.network.parameters()))
    numbers = {name: value.item() for name, value in {**metrics, "loss": loss}.items()}
    return numbers, torch.cat([part.flatten() for part in parts]).numpy()


class Tap(Connector):
    """Keeps a copy of each batch. Unlike a connector's attributes, its list is never copied."""

    def __init__(self):
        batches = []
        self.batches = lambda: batches

    def __call__(self, batch, context):
        self.batches().append(map_tree(np.array, batch))
        return batch


class Film(gymnasium.Env):
    """Observes the bytes (a tag, 40 times the step) in one reused buffer, and keeps each episode
    as a list of (observation, last action, last reward)."""

    observation_space, action_space = spaces.Box(0, 255, (2,), np.uint8), TWO_CHOICES

    def __init__(self, length=None, terminates=False):
        self.terminates = terminates
        self.fixed_length, self.episodes, self.buffer = length, [], np.zeros(2, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.fixed_length or self.np_random.integers(2, 7)
        self.buffer[:], self.t = (self.np_random.integers(1, 256), 0), 0
        self.episodes.append([(self.buffer.copy(), None, 0.0)])
        return self.buffer, {}

    def step(self, action):
        self.t += 1
        self.buffer[1], reward = 40 * self.t % 256, self.t + int(action) / 2
        if self.terminates and self.t == self.length:  # No one looks at this observation.
            return self.buffer, reward, True, False, {}
        self.episodes[-1].append((self.buffer.copy(), int(action), reward))
        return self.buffer, reward, False, bool(self.t == self.length), {}
