"""`LearnerSpec`: what a run gives a learner to work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from torch import nn

from rondo.envs.spaces import Space
from rondo.learning.memory_budget import MemoryBudget
from rondo.offline.data import OfflineData
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.mapping import PolicyMapping


@dataclass(frozen=True)
class LearnerSpec:
    """The argument of a learner's constructor, which a subclass passes on to its base.

    Attributes:
        policies: the policies to train, by id. Only a learner of teams has several.
        settings: their settings.
        seed: the run's seed.
    """

    policies: dict[str, NeuralPolicy]
    settings: Any
    seed: int
    num_envs: int  # In all runners together.
    envs_per_runner: int
    mapping: PolicyMapping
    teammates: list[str]  # The trained policies with these very settings, its own among them.
    memory: MemoryBudget
    find_state_space: Callable[[], Space | None]
    shared_modules: dict[str, nn.Module] = field(default_factory=dict)
    sharers: list[NeuralPolicy] = field(default_factory=list)  # All that hold a shared module.
    make_env: Callable[[], Any] = lambda: None  # A new copy of the env, in this process.
    data: OfflineData | None = None  # An offline run's.

    @classmethod
    def detached(cls, policies: dict[str, NeuralPolicy], settings: Any, seed: int) -> "LearnerSpec":
        """The spec of a learner that only computes gradients, away from its run."""
        mapping = cast(PolicyMapping, None)
        return cls(policies, settings, seed, 1, 1, mapping, [], MemoryBudget(), lambda: None)
