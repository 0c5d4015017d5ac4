"""The base of the fused losses, with Adam's step and target updates on flat buffers."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from rondo.errors import ConfigError
from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.adam import adam_step, norm_of
from rondo.fused.networks import transform_of
from rondo.fused.programs import Program, joined
from rondo.fused.tracing import Untraceable
from rondo.maths.scaling import standardise
from rondo.maths.trees import Array, Columns, Tree
from rondo.networks.actions import ActionLayout


class FusedAdam:
    """The step of an `Adam` optimiser by kernel, on that optimiser's own buffers."""

    def __init__(self, optimiser: Any) -> None:
        self._weights = flat_weights(nn.ParameterList(optimiser.parameters))
        self._buffers = [t.numpy() for t in (optimiser.gradient, optimiser.mean, optimiser.square)]

    def norm(self) -> float:
        """The gradient's norm."""
        return norm_of(self._buffers[0])

    def step(
        self, count: int, lr: float, epsilon: float, limit: float | None, decay: float
    ) -> None:
        """Take step number `count`."""
        if decay:
            self._weights *= np.float32(1 - lr * decay)
        gradient, mean, square = self._buffers
        adam_step(self._weights, gradient, mean, square, count, lr, epsilon, limit or math.inf)


class FusedLoss:
    """A built-in learner's loss and its gradient, by kernel.

    Raises:
        Untraceable: the kernels are not sure to compute what one of its networks does.
    """

    covers_every_case = True  # Whether it serves its algorithm under all settings and spaces.

    def __init__(self, learner: Any) -> None:
        self.learner, self.programs = learner, list[Program]()
        self._space = learner.policy.env_to_module.output_space
        self._transform = transform_of(learner.network)
        self._rewards, self._layout = learner.network.reward_normaliser, learner.network.layout
        self.gradient_of: dict[str, Array] = {
            optimiser.name: optimiser.gradient.numpy() for optimiser in learner.runtime.optimisers
        }

    def _register(self, program: Program, group: str | None = None) -> Program:
        """Register a program. With `group`, it must use exactly that optimiser's parameters."""
        if group is not None:
            trained: list[Any] = next(
                (o.parameters for o in self.learner.runtime.optimisers if o.name == group), []
            )
            are_same = list(map(id, trained)) == list(map(id, program.parameters))
            if not (are_same and program.uses_all_parameters):
                raise Untraceable("some of its parameters are shared or unused")
        self.programs.append(program)
        return program

    def take_over(self) -> None:
        """Have the learner's optimisers and target networks work on the flat buffers."""
        runtime = self.learner.runtime
        for optimiser in runtime.optimisers:
            optimiser.kernel = FusedAdam(optimiser)
        runtime.targets.buffers = [
            (torch.from_numpy(flat_weights(online)), torch.from_numpy(flat_weights(target)))
            for online, target in runtime.targets.pairs
        ]

    def _inputs(self, obs: Tree) -> Array:
        """Observations as the programs read them."""
        return standardise(joined(obs), self._transform)

    def backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        """Compute the gradient as a replay learner's `backward` does, for a batch of arrays."""
        raise NotImplementedError

    @staticmethod
    def suits(learner: Any) -> bool:
        """Whether the kernel covers this learner's settings and spaces."""
        return True


def require_sizes(columns: Columns, rows: int, widths: dict[str, int]) -> None:
    """Refuse a batch that would take a kernel outside its arrays. Kernels do not test indices."""
    for name, width in widths.items():
        if len(columns[name]) != rows or columns[name].size != rows * width:
            raise ConfigError(
                f"The batch's column {name!r} has shape {columns[name].shape}, and must have "
                f"{rows} rows of {width} number(s)."
            )


def require_actions(actions: Array, layout: ActionLayout) -> None:
    """Refuse actions outside their space."""
    if (fault := layout.find_fault(actions)) is not None:
        raise ConfigError(f"The batch to learn from has {fault}.")
