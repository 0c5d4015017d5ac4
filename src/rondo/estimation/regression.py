"""The small networks that the estimators fit, and what those read of a log."""

import math
from collections.abc import Callable

import numpy as np
import torch

from rondo.connectors.flatten import FlattenObservations
from rondo.fused.kernels.adam import adam_step
from rondo.fused.programs import Program
from rondo.maths.trees import Array, Tree, take
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import DenseStack
from rondo.networks.tensors import seeded
from rondo.offline.log import Log

BATCH = 256
WIDTH = 64
MOST_FITTED_ROWS = 200_000
_RATE, _DECAY = 3e-3, 0.01


class Regressor:
    """Two hidden layers, which Adam trains for `steps` with a rate that falls to 0."""

    def __init__(
        self, inputs: int, outputs: int, steps: int, generator: np.random.Generator
    ) -> None:
        with seeded(int(generator.integers(2**63))):
            layers = DenseStack(inputs, [WIDTH, WIDTH], "relu", False).add(outputs, "linear", 0.01)
        example = np.zeros((1, inputs), np.float32)
        self._program = Program(layers, lambda x, _: ({"outputs": layers(x)}, None), example)
        self._layers, self._steps, self._taken = layers, steps, 0
        self.weights = self._program.weights
        self._gradient, self._mean, self._square = np.zeros((3, len(self.weights)), np.float32)

    def __call__(self, inputs: Array) -> Array:
        return self._program.forward(inputs, remembers=False).outputs[:, 0]

    def step(self, inputs: Array, gradient_at: Callable[[Array], Array]) -> None:
        """Take a step. `gradient_at` gives the gradient of each row's loss, from its outputs."""
        done = self._program.forward(inputs)
        self._program.backward(done, gradient_at(done.outputs[:, 0]) / len(inputs), self._gradient)
        rate = _RATE * (1 - self._taken / self._steps)
        self._taken += 1
        self.weights *= np.float32(1 - rate * _DECAY)
        moments = self._mean, self._square
        adam_step(self.weights, self._gradient, *moments, self._taken, rate, 1e-8, math.inf)

    @torch.no_grad()
    def with_features(self, inputs: Array) -> tuple[Array, Array]:
        """The outputs, and the last hidden layer from which they come."""
        features = self._layers[1](self._layers[0](torch.from_numpy(inputs)))
        return self._layers[2](features).numpy(), features.numpy()


class Inputs:
    """A log's states and actions, as standardised vectors. A state includes its time step."""

    def __init__(self, log: Log, generator: np.random.Generator) -> None:
        self._log, self._flatten = log, FlattenObservations()
        self._flatten.output_space(log.form.obs.space)
        self.layout, self.horizon = ActionLayout(log.form.actions.space), int(log.lengths.max())
        rows = generator.integers(len(log), size=min(len(log), 2**14))
        self._obs_moments = _moments(self._flatten(take(log.obs, rows), None))
        self._action_moments = _moments(self._encoded(take(log.actions, rows)))
        self.action_deviations = 1 / self._action_moments[1][self.layout.num_logits :]

    def _encoded(self, actions: Tree) -> Array:
        return self.layout.encode(self.layout.flatten(actions, scaled=False))

    def states(self, rows: Array) -> Array:
        """The observations of these rows, with how far their episodes have come."""
        mean, factor = self._obs_moments
        obs = ((self._flatten(take(self._log.obs, rows), None) - mean) * factor).clip(-10, 10)
        steps = self._log.steps_of(rows)[:, None]
        clock = 2 * steps / self.horizon - 1, 1 / (self.horizon - steps), steps == 0
        return np.concatenate([obs, *clock], axis=1, dtype=np.float32)

    def actions(self, actions: Tree) -> Array:
        """Each choice one-hot, and then the standardised values."""
        mean, factor = self._action_moments
        encoded: Array = (self._encoded(actions) - mean) * factor
        return encoded


def _moments(rows: Array) -> tuple[Array, Array]:
    """Each column's mean and inverse standard deviation; 0 and 1 for flags and one-hots."""
    is_flag, deviation = ((rows == 0) | (rows == 1)).all(0), rows.std(0, dtype=np.float64)
    factor = 1 / np.where(is_flag | (deviation == 0), 1, deviation)
    return (rows.mean(0, dtype=np.float64) * ~is_flag).astype(np.float32), factor.astype(np.float32)


def rows_to_fit(log: Log, episodes: Array, generator: np.random.Generator) -> Array:
    """The rows of these episodes, or a sample of them that is enough to fit a network to."""
    rows = log.rows_of(episodes)
    return rows if len(rows) <= MOST_FITTED_ROWS else generator.choice(rows, MOST_FITTED_ROWS)
