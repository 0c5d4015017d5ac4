"""What the training loop asks of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor

from rondo.config.fields import value_at
from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.seeds import generator
from rondo.maths.trees import Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.policy_network import PolicyNetwork
from rondo.policy.policy import Policy
from rondo.sampling.runner import Fragment

OwnSettings = TypeVar("OwnSettings", bound=Settings)


@dataclass(frozen=True)
class Assignment:
    """What a learner is given to work with."""

    policies: dict[str, Policy]
    settings: Any
    seed: int
    num_envs: int  # In all runners together.


class Means:
    """Running means of named numbers."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._weights: dict[str, float] = {}

    def add(self, values: Mapping[str, Any], weight: float = 1) -> None:
        for name, value in values.items():
            value = value.item() if isinstance(value, Tensor) else float(value)
            self._totals[name] = self._totals.get(name, 0.0) + weight * value
            self._weights[name] = self._weights.get(name, 0.0) + weight

    def take(self) -> dict[str, float]:
        means = {name: total / self._weights[name] for name, total in self._totals.items()}
        self._totals, self._weights = {}, {}
        return means


class Learner(ABC, Generic[OwnSettings]):
    """Trains some policies. It owns its optimisers, its generator and whatever else only learning
    needs. A subclass of an algorithm's learner can override `loss`."""

    def __init__(self, assignment: Assignment) -> None:
        self.policies = assignment.policies
        self.settings: OwnSettings = assignment.settings
        self.generator: np.random.Generator = generator(assignment.seed, "learner", *self.policies)
        self.lifetime_steps = 0  # The run's count of env steps, which schedules follow.
        self.num_updates = 0
        self.metrics = {policy_id: Means() for policy_id in self.policies}
        self.kernels = False

    @classmethod
    @abstractmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: OwnSettings
    ) -> PolicyNetwork: ...

    @classmethod
    def has_fused_loss(cls) -> bool:
        """Whether a kernel computes this very class's loss."""
        return False

    @property
    @abstractmethod
    def steps_per_iteration(self) -> int:
        """The fewest env steps in which it is sure to update."""

    @property
    @abstractmethod
    def rows_per_update(self) -> int: ...

    @abstractmethod
    def steps_wanted(self) -> int:
        """Env steps from its last delivery of tables until it wants the next."""

    @abstractmethod
    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Take a delivery that covers `env_steps`, a fragment from each runner, and update if the
        time has come. Return the env steps trained on."""

    @abstractmethod
    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The loss of a minibatch of tensors, and numbers to report."""

    @property
    def lr(self) -> float:
        return value_at(self.settings.lr, self.lifetime_steps)

    def report(self) -> dict[str, dict[str, Any]]:
        """For each policy, the means since the last report and the values in force."""
        return {
            policy_id: {
                "total_loss": None,
                **means.take(),
                "lr": self.lr,
                "num_gradient_updates_lifetime": self.num_updates,
                "compute": "kernels" if self.kernels else "torch",
            }
            for policy_id, means in self.metrics.items()
        }

    def get_state(self) -> State:
        return {"generator": self.generator.bit_generator.state, "num_updates": self.num_updates}

    def set_state(self, state: State) -> None:
        self.generator.bit_generator.state = state["generator"]
        self.num_updates = state["num_updates"]
