"""Adam on a module's flat buffer, with one state format for torch and for the kernels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rondo.errors import NumericalError
from rondo.kernels.adam import BETA1, BETA2, adam_step, norm_of
from rondo.maths.trees import State
from rondo.networks.flat import FlatModule


class Adam:
    """It holds no setting, so a restored one cannot bring back an old learning rate."""

    def __init__(self, module: FlatModule, policy_id: str, kernels: bool) -> None:
        self.module = module
        self.steps = 0
        self._policy_id, self._kernels = policy_id, kernels
        self.gradient = np.zeros_like(module.weights)  # On the CPU, a view of `gradient_tensor`.
        self._arrays = self.gradient, np.zeros_like(self.gradient), np.zeros_like(self.gradient)
        self._hold(*map(torch.from_numpy, self._arrays))

    def _hold(self, gradient: Tensor, mean: Tensor, square: Tensor) -> None:
        self.gradient_tensor, self._mean, self._square = gradient, mean, square
        views = zip(self.module.parameters(), self.module.views_of(gradient), strict=True)
        self._views = [(parameter, view) for parameter, view in views if parameter.requires_grad]

    def move_to(self, device: torch.device) -> None:
        """For good: unlike the weights, its buffers are needed nowhere else."""
        if self._mean.device.type != device.type:
            self._hold(*(t.to(device) for t in (self.gradient_tensor, self._mean, self._square)))

    def zero(self) -> list[Tensor]:
        """Have the next backward pass write to the gradient, and return the parameters."""
        self.gradient_tensor.zero_()
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view
        return [parameter for parameter, _ in self._views]

    def check(self, loss: float) -> None:
        """The test that `step` makes, for when several optimisers must step or refuse together."""
        norm = norm_of(self.gradient) if self._kernels else self.gradient_tensor.norm().item()
        for what, value in ("loss", loss), ("gradient", norm):
            if not math.isfinite(value):
                raise self._not_finite(what, value)

    def step(self, loss: float, lr: float, epsilon: float, max_norm: float | None) -> float:
        """Apply the gradient unless it or its `loss` is not finite, and return its norm."""
        if not math.isfinite(loss):
            raise self._not_finite("loss", loss)
        limit = max_norm or math.inf
        if self._kernels:
            norm = adam_step(self.module.weights, *self._arrays, self.steps + 1, lr, epsilon, limit)
        else:
            gradient = self.gradient_tensor
            norm = torch.linalg.vector_norm(gradient).item()
            if math.isfinite(norm):
                gradient *= min(1.0, limit / (norm + 1e-6))
                # The functional form spares the second that the class spends importing dynamo.
                adam(
                    *([self.module.flat], [gradient], [self._mean], [self._square], []),
                    [gradient.new_tensor(float(self.steps))],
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
        mean, square = (moment.cpu().numpy().copy() for moment in (self._mean, self._square))
        return {"steps": self.steps, "mean": mean, "square": square}

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        for moment, name in (self._mean, "mean"), (self._square, "square"):
            moment.copy_(torch.from_numpy(np.array(state[name], np.float32)))
