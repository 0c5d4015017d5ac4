"""What the fused losses share: Adam's step and the targets' move, on flat buffers."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from rondo.errors import ConfigError
from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.adam import adam_step, norm_of
from rondo.maths.trees import Array, Columns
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
    """A built-in learner's loss and its gradient, by kernel. Making one moves that learner's
    optimisers and target networks onto flat buffers."""

    covers_every_case = True  # Whether it serves its algorithm under all settings and spaces.

    def __init__(self, learner: Any) -> None:
        self.learner, runtime = learner, learner.runtime
        for optimiser in runtime.optimisers:
            optimiser.kernel = FusedAdam(optimiser)
        self.gradient_of: dict[str, Array] = {
            optimiser.name: optimiser.gradient.numpy() for optimiser in runtime.optimisers
        }
        runtime.targets.buffers = [
            (torch.from_numpy(flat_weights(online)), torch.from_numpy(flat_weights(target)))
            for online, target in runtime.targets.pairs
        ]

    @staticmethod
    def suits(learner: Any) -> bool:
        """Whether it covers this learner's settings and spaces."""
        return True


def require_in_bounds(batch: Columns, widths: dict[str, int], layout: ActionLayout) -> None:
    """Refuse a batch that would take a kernel outside its arrays. Kernels do not test indices."""
    rows = len(batch["actions"])
    for name, width in widths.items():
        if len(batch[name]) != rows or batch[name].size != rows * width:
            raise ConfigError(
                f"The batch's column {name!r} has shape {batch[name].shape}, and must have {rows} "
                f"rows of {width} number(s)."
            )
    if (fault := layout.find_fault(batch["actions"])) is not None:
        raise ConfigError(f"The batch to learn from has {fault}.")
