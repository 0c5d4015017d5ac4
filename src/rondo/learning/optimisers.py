"""Rondo's Adam, and users' torch optimisers, behind one interface.

Neither saves a setting, so a restored optimiser cannot bring back an old learning rate.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rondo.config.settings import Settings
from rondo.errors import ConfigError
from rondo.fused.flat_parameters import flat_view
from rondo.learning.means import Number, as_number
from rondo.maths.constants import BETA1, BETA2
from rondo.maths.trees import State
from rondo.signatures import signature


class Optimiser:
    """The parameters that one optimiser trains, and their gradient."""

    def __init__(self, name: str, parameters: Sequence[nn.Parameter]) -> None:
        self.name, self.parameters = name, list(parameters)
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self.size = sum(self._sizes)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split(self._sizes)  # type: ignore[no-untyped-call]
        return [part.view_as(like) for part, like in zip(parts, self.parameters, strict=True)]

    def collect(self) -> None:
        """Take note of the gradients that a backward pass has left in the parameters."""

    def get_gradient(self) -> Tensor:
        """The gradient as one vector."""
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        return torch.cat([part.to_dense().reshape(-1).float() for part in parts])

    def set_gradient(self, flat: Tensor) -> None:
        """Take a gradient that was computed elsewhere. Zeros mark a parameter that had none."""
        for parameter, part in zip(self.parameters, self._split(flat), strict=True):
            parameter.grad = part.to(parameter.dtype) if part.any() else None

    def norm(self) -> Number:
        """The gradient's norm."""
        return as_number(torch.linalg.vector_norm(self.get_gradient()))

    def step(self, norm: Number, lr: float, settings: Settings) -> None:
        """Clip the gradient, whose norm is given, and apply it."""
        raise NotImplementedError

    def snapshot(self) -> Any:
        """A copy of its state that stays on the device."""
        raise NotImplementedError

    def roll_back(self, snapshot: Any) -> None:
        """Return to a `snapshot`."""
        raise NotImplementedError

    def get_state(self) -> State:
        """The optimiser's state, as JSON values and arrays."""
        raise NotImplementedError

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        raise NotImplementedError


def _clip_factor(norm: Number, limit: float | None) -> Number:
    ratio = (limit or math.inf) / (norm + 1e-6)
    return ratio.clamp(max=1.0) if isinstance(ratio, Tensor) else min(1.0, ratio)


class Adam(Optimiser):
    """Adam, with decoupled weight decay (Loshchilov and Hutter 2019, arXiv:1711.05101).

    The gradient and each moment are one vector, so that a step is one fused call, and so that
    torch and the kernels share one format of state. The parameters stay where they are.
    """

    def __init__(self, name: str, parameters: Sequence[nn.Parameter], decays: bool = True) -> None:
        super().__init__(name, parameters)
        for parameter in self.parameters:
            if parameter.requires_grad and parameter.dtype != torch.float32:
                raise ConfigError(
                    f"A parameter of {name!r} is {parameter.dtype}, and Rondo's Adam trains "
                    "float32. Call .float() on its module, or use configure_optimizers."
                )
        self.steps, self._decays = 0, decays
        self.kernel: Any = None  # Takes the steps in torch's place, if the loss is fused.
        zeros = torch.zeros(3, self.size, device=self.parameters[0].device)
        self.gradient: Tensor
        self.gradient, self.mean, self.square = (row.clone() for row in zeros)
        self._views = self._split(self.gradient)

    def collect(self) -> None:
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if (grad := parameter.grad) is None:
                view.zero_()
            else:
                parameter.grad = view.copy_(grad.to_dense() if grad.is_sparse else grad)

    def get_gradient(self) -> Tensor:
        # A user's hook may have assigned to `parameter.grad` since the backward pass.
        pairs = zip(self.parameters, self._views, strict=True)
        if self.kernel is None and any(parameter.grad is not view for parameter, view in pairs):
            self.collect()
        return self.gradient

    def set_gradient(self, flat: Tensor) -> None:
        self.gradient.copy_(flat)
        if self.kernel is None:
            for parameter, view in zip(self.parameters, self._views, strict=True):
                parameter.grad = view if view.any() else None

    def norm(self) -> Number:
        return super().norm() if self.kernel is None else self.kernel.norm()

    def step(self, norm: Number, lr: float, settings: Settings) -> None:
        decay = settings.weight_decay if self._decays else 0.0
        if self.kernel is None:
            self._step_in_torch(
                _clip_factor(norm, settings.grad_clip), lr, settings.adam_epsilon, decay
            )
        else:
            self.kernel.step(self.steps + 1, lr, settings.adam_epsilon, settings.grad_clip, decay)
        self.steps += 1

    @torch.no_grad()
    def _step_in_torch(self, clip: Number, lr: float, epsilon: float, decay: float) -> None:
        if decay and (reached := [p for p in self.parameters if p.grad is not None]):
            torch._foreach_mul_(list[Tensor](reached), 1 - lr * decay)
        self.gradient *= clip
        is_plain = all(
            parameter.requires_grad and parameter.is_cpu for parameter in self.parameters
        )
        weights = in_place = flat_view(self.parameters) if is_plain else None
        if weights is None:
            weights = torch.cat([parameter.reshape(-1) for parameter in self.parameters]).float()
        # The functional form, since `torch.optim.Adam` spends a second importing dynamo.
        adam(
            [weights],
            [self.gradient],
            [self.mean],
            [self.square],
            [],
            [weights.new_tensor(float(self.steps))],
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=lr,
            weight_decay=0.0,
            eps=epsilon,
            maximize=False,
        )
        if in_place is not None:
            torch.autograd.graph.increment_version(self.parameters)
            return
        for parameter, part in zip(self.parameters, self._split(weights), strict=True):
            if parameter.requires_grad:
                parameter.copy_(part)

    def snapshot(self) -> Any:
        return self.steps, self.mean.clone(), self.square.clone()

    def roll_back(self, snapshot: Any) -> None:
        self.steps = snapshot[0]
        self.mean.copy_(snapshot[1])
        self.square.copy_(snapshot[2])

    def get_state(self) -> State:
        mean, square = (moment.cpu().numpy().copy() for moment in (self.mean, self.square))
        return {"steps": self.steps, "mean": mean, "square": square}

    def set_state(self, state: State) -> None:
        moments = (torch.from_numpy(np.array(state[key], np.float32)) for key in ("mean", "square"))
        self.roll_back((state["steps"], *moments))


class TorchOptimiser(Optimiser):
    """One of a user's `torch.optim` optimisers, which has its own rate and decay."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        parameters = [entry for group in optimiser.param_groups for entry in group["params"]]
        super().__init__(type(optimiser).__name__, parameters)
        self._use(optimiser)

    def _use(self, optimiser: torch.optim.Optimizer) -> None:
        self.optimiser = optimiser
        self._configured = [dict(group) for group in optimiser.param_groups]

    def _group_state(self) -> list[State]:
        """The entries of `param_groups` that the optimiser has changed, as Prodigy does."""
        return [
            {k: v for k, v in now.items() if k not in ("params", "lr") and v is not first.get(k)}
            for now, first in zip(self.optimiser.param_groups, self._configured, strict=False)
        ]

    def _set_group_state(self, states: list[State]) -> None:
        groups = self.optimiser.param_groups
        for group, first, state in zip(groups, self._configured, states, strict=False):
            group.update({key: value for key, value in first.items() if key != "lr"} | state)

    def replace(self, optimiser: torch.optim.Optimizer) -> None:
        """Go on with a newly configured optimiser, which takes over the state of the present."""
        if optimiser is not self.optimiser:
            optimiser.state, states = self.optimiser.state, self._group_state()
            self._use(optimiser)
            self._set_group_state(states)

    def step(self, norm: Number, lr: float, settings: Settings) -> None:
        if settings.grad_clip is not None:
            factor = _clip_factor(norm, settings.grad_clip)
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad *= factor
        self.optimiser.step()

    def snapshot(self) -> Any:
        return copy.deepcopy((self.optimiser.state_dict()["state"], self._group_state()))

    def roll_back(self, snapshot: Any) -> None:
        # Its present `param_groups` keep the rates that are in force.
        state, groups = copy.deepcopy(snapshot)
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self._set_group_state(groups)

    def get_state(self) -> State:
        state, groups = self.snapshot()
        saved = {"by_parameter": list(state.items()), "groups": groups}
        return dict(_converted(saved, Tensor, lambda tensor: tensor.cpu().numpy()))

    def set_state(self, state: State) -> None:
        saved = _converted(state, np.ndarray, torch.tensor)
        self.roll_back((dict(saved["by_parameter"]), saved["groups"]))


def wrap_optimisers(optimisers: Any) -> list[TorchOptimiser]:
    """The result of `configure_optimizers`, ready for Rondo to step.

    Raises:
        ConfigError: it is not a list of optimisers that Rondo can step and save.
    """
    given = [optimisers] if isinstance(optimisers, torch.optim.Optimizer) else optimisers
    if not isinstance(given, Sequence) or not all(
        isinstance(o, torch.optim.Optimizer) for o in given
    ):
        raise ConfigError(
            f"configure_optimizers must return a list of torch optimisers, not {optimisers!r}."
        )
    for optimiser in given:
        name = type(optimiser).__name__
        closure = signature(optimiser.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise ConfigError(f"{name} needs a closure. Step it yourself, in `update`.")
        if any("initial_lr" in group for group in optimiser.param_groups):
            raise ConfigError(
                f"{name} has one of torch's schedulers, which Rondo neither steps nor saves. Give "
                "it lr=self.lr and make that setting a schedule, or compute its rate from "
                "self.lifetime_steps."
            )
    return [TorchOptimiser(optimiser) for optimiser in given]


def _converted(value: Any, cls: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _converted(entry, cls, convert) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_converted(entry, cls, convert) for entry in value]
    return convert(value) if isinstance(value, cls) else value
