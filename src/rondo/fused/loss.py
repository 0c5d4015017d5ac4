"""The base of the fused losses, with Adam's step and the targets' move, on flat buffers."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from rondo.errors import ConfigError
from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.adam import adam_step, norm_of
from rondo.fused.mlp import transform_of
from rondo.maths.scaling import standardise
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
        self._transform, self._rewards = (
            transform_of(learner.network),
            learner.network.reward_normaliser,
        )
        for optimiser in runtime.optimisers:
            optimiser.kernel = FusedAdam(optimiser)
        self.gradient_of: dict[str, Array] = {
            optimiser.name: optimiser.gradient.numpy() for optimiser in runtime.optimisers
        }
        runtime.targets.buffers = [
            (torch.from_numpy(flat_weights(online)), torch.from_numpy(flat_weights(target)))
            for online, target in runtime.targets.pairs
        ]

    def _inputs(self, obs: Array) -> Array:
        """Observations as the first layer reads them."""
        return standardise(
            np.ascontiguousarray(obs, np.float32).reshape(len(obs), -1), self._transform
        )

    def backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        """Compute the gradient as a replay learner's `backward` does, for a batch of arrays."""
        scale = self._rewards.scale
        scaled = {name: self._inputs(batch[name]) for name in ("obs", "next_obs")}
        loss, metrics, errors = self._backward(
            {**batch, **scaled, "rewards": batch["rewards"] / scale}
        )
        metrics["qf_mean"] *= scale
        metrics["td_error_mean"] *= scale
        return loss, metrics, errors * scale

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        """The same, with observations and rewards at the scale of the layers."""
        raise NotImplementedError

    @staticmethod
    def suits(learner: Any) -> bool:
        """Whether the kernel covers this learner's settings and spaces."""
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
