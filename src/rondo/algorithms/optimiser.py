"""Adam on a module's flat buffer, with one state format for torch and for the kernels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rondo.errors import NumericalError
from rondo.kernels.adam import BETA1, BETA2, adam_step
from rondo.maths.trees import State
from rondo.networks.flat import FlatModule


class Adam:
    """It holds no setting, so a restored one cannot bring back an old learning rate."""

    def __init__(self, module: FlatModule, policy_id: str, kernels: bool) -> None:
        self.module = module
        self.gradient = np.zeros_like(module.weights)
        self.steps = 0
        self._mean, self._square = np.zeros_like(module.weights), np.zeros_like(module.weights)
        self._policy_id, self._kernels = policy_id, kernels
        views = zip(
            module.parameters(), module.views_of(torch.from_numpy(self.gradient)), strict=True
        )
        self._views = [(parameter, view) for parameter, view in views if parameter.requires_grad]

    def zero(self) -> list[Tensor]:
        """Have the next backward pass write to `gradient`, and return the parameters."""
        self.gradient.fill(0)
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view
        return [parameter for parameter, _ in self._views]

    def check(self, loss: float) -> None:
        """The test that `step` makes, for when several optimisers must step or refuse together."""
        for what, value in (
            ("loss", loss),
            ("gradient", torch.from_numpy(self.gradient).norm().item()),
        ):
            if not math.isfinite(value):
                raise self._not_finite(what, value)

    def step(self, loss: float, lr: float, epsilon: float, max_norm: float | None) -> float:
        """Apply `gradient` unless it or its `loss` is not finite, and return its norm."""
        if not math.isfinite(loss):
            raise self._not_finite("loss", loss)
        buffers = self.module.weights, self.gradient, self._mean, self._square
        limit = max_norm or math.inf
        if self._kernels:
            norm = adam_step(*buffers, self.steps + 1, lr, epsilon, limit)
        else:
            weights, gradient, mean, square = map(torch.from_numpy, buffers)
            norm = torch.linalg.vector_norm(gradient).item()
            if math.isfinite(norm):
                gradient *= min(1.0, limit / (norm + 1e-6))
                # The functional form spares the second that the class spends importing dynamo.
                adam(
                    *([weights], [gradient], [mean], [square], []),
                    [torch.tensor(float(self.steps))],
                    fused=True,
                    amsgrad=False,
                    beta1=BETA1,
                    beta2=BETA2,
                    lr=lr,
                    weight_decay=0.0,
                    eps=epsilon,
                    maximize=False,
                )
        if not math.isfinite(norm):
            raise self._not_finite("gradient", norm)
        self.steps += 1
        return norm

    def _not_finite(self, what: str, value: float) -> NumericalError:
        return NumericalError(
            f"The {what} of policy {self._policy_id!r} is {value}, not finite, so it was not "
            "applied. Look for huge rewards or observations and scale them, or lower lr."
        )

    def get_state(self) -> State:
        return {"steps": self.steps, "mean": self._mean.copy(), "square": self._square.copy()}

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        self._mean[:], self._square[:] = state["mean"], state["square"]
