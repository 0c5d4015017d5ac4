"""What the training loop asks of a learner."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.central import team_of
from rondo.algorithms.devices import CPU, choose_device
from rondo.algorithms.memory_budget import MemoryBudget
from rondo.algorithms.optimiser import Adam
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import value_at
from rondo.config.settings import Settings
from rondo.connectors import CutSequences, GeneralAdvantageEstimation
from rondo.connectors.base import Connector
from rondo.connectors.learning import LearnerPipeline
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.seeds import generator
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import FlatModule, seeded, to_tensors
from rondo.networks.policy_network import PolicyNetwork
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment
from rondo.sampling.recording import MakeDigester, Recording

_REPLACEABLE = GeneralAdvantageEstimation, CutSequences

OwnSettings = TypeVar("OwnSettings", bound=Settings)


@dataclass(frozen=True)
class Assignment:
    """What a learner is given to work with."""

    policies: dict[str, NeuralPolicy]
    settings: Any
    seed: int
    num_envs: int  # In all runners together.
    envs_per_runner: int
    mapping: PolicyMapping
    teammates: list[str]  # The trained policies with these very settings, its own among them.
    memory: MemoryBudget
    find_state_space: Callable[[], Space | None]

    @classmethod
    def detached(cls, policies: dict[str, NeuralPolicy], settings: Any, seed: int) -> "Assignment":
        """For a learner that only computes gradients, away from its run."""
        return cls(
            policies, settings, seed, 1, 1, cast(Any, None), [], MemoryBudget(), lambda: None
        )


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

    asynchronous = False  # Whether it learns from each runner's fragments while all sample on.
    learns_on_runners = False  # Whether it has a `digester`.
    network_family: str | None = None  # Learners of one family can train each other's policies.
    shares_updates = False  # Whether several learners can each take part of a minibatch.
    trains_teams = False  # Whether one learner takes all the policies with the same settings.

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.policies = assignment.policies
        self.key = next(iter(self.policies))  # The id under which runners deliver its tables.
        self.recording = Recording()
        self.optimisers: list[Adam] = []
        self.settings: OwnSettings = assignment.settings
        self.generator: np.random.Generator = generator(assignment.seed, "learner", *self.policies)
        self.lifetime_steps = 0  # The run's count of env steps, which schedules follow.
        self.num_updates = 0
        self.metrics = {policy_id: Means() for policy_id in self.policies}
        self.kernels = False
        self.device = self._choose_device()
        self.pipeline = self._make_pipeline()

    @classmethod
    @abstractmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: OwnSettings
    ) -> PolicyNetwork: ...

    @classmethod
    def has_fused_loss(cls) -> bool:
        """Whether a kernel computes this very class's loss."""
        return False

    @classmethod
    def digester(cls, config: AlgorithmConfig) -> MakeDigester | None:
        """What runners should turn its tables into, if it does not want them as they are."""
        return None

    def _choose_device(self) -> torch.device:
        return choose_device(self.settings, self.policies.values(), self.rows_per_update)

    def fuses(self, policy: NeuralPolicy) -> bool:
        """Whether a kernel is to compute this policy's gradients."""
        return self._suits_kernels(policy) and self.has_fused_loss()

    def _suits_kernels(self, policy: NeuralPolicy) -> bool:
        return policy.kernels and policy.network.is_dense and self.device == CPU

    def modules(self) -> list[FlatModule]:
        """All that `loss` may call."""
        return [optimiser.module for optimiser in self.optimisers]

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Inside, its modules are on its device, and so is what `tensors` makes."""
        with ExitStack() as visits:
            if self.device.type == "cuda":
                visits.enter_context(torch.cuda.device(self.device))
            for module in self.modules() if self.device != CPU else ():
                visits.enter_context(module.visiting(self.device))
            for optimiser in self.optimisers:
                optimiser.move_to(self.device)
            yield

    def tensors(self, arrays: Tree) -> Tree:
        return to_tensors(arrays, self.device)

    def default_connectors(self) -> list[Connector]:
        return []

    def _make_pipeline(self) -> LearnerPipeline:
        own = self.settings
        defaults = (
            self.default_connectors() if own.add_default_connectors_to_learner_pipeline else []
        )
        # A user's own estimator or cut stands in for the default one.
        kinds = [kind for kind in _REPLACEABLE if any(isinstance(c, kind) for c in own.learner)]
        defaults = [connector for connector in defaults if not isinstance(connector, tuple(kinds))]
        return LearnerPipeline([*copy.deepcopy(own.learner), *defaults])

    def tables_in(self, fragments: Sequence[Fragment]) -> Iterator[Table]:
        """Its table from each runner that has one, with slots that no other runner's shares."""
        stride = len(self.assignment.mapping.roster.agents)
        for fragment in fragments:
            runner = fragment.runner
            if (table := fragment.tables.get(self.key)) is not None:
                for part in (table.columns, table.tail) if runner else ():
                    part["slots"] = (
                        part["slots"] + runner * stride * self.assignment.envs_per_runner
                    )
                yield table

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

    def steps_per_fragment(self) -> int:
        """If it is asynchronous: the env steps that one runner should sample at a time."""
        assignment = self.assignment
        return max(1, self.steps_wanted() * assignment.envs_per_runner // assignment.num_envs)

    @abstractmethod
    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Take a delivery that covers `env_steps`, a fragment from each runner, and update if the
        time has come. Return the env steps trained on."""

    @abstractmethod
    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The loss of a minibatch of tensors, and numbers to report."""

    def backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array | None]:
        """Put the gradient of `loss` in the optimisers, without applying it. Return the loss, its
        metrics, and each row's `td_error` if the metrics had one."""
        modules = [optimiser.module for optimiser in self.optimisers]
        stateful = [module.train() for module in modules if module.has_training_mode]
        try:
            # Dropout draws from torch's global generator.
            with (
                seeded(int(self.generator.integers(2**63)), self.device)
                if stateful
                else nullcontext()
            ):
                result = self.loss(batch)
        finally:
            for module in stateful:
                module.eval()
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Tensor)):
            raise ConfigError(f"{type(self).__name__}.loss must return (tensor, dict of metrics).")
        loss, metrics = result[0], dict(result[1])
        inputs = [parameter for optimiser in self.optimisers for parameter in optimiser.zero()]
        torch.autograd.backward(loss, inputs=inputs)
        if (errors := metrics.pop("td_error", None)) is None:
            return loss.item(), metrics, None
        errors = errors.detach().abs()
        return loss.item(), {**metrics, "td_error_mean": errors.mean()}, errors.cpu().numpy()

    def apply_gradients(self, loss: float) -> float:
        """Step every optimiser, or none if anything is not finite. Return the gradient's norm."""
        own, total, due = self.settings, 0.0, self.due_optimisers()
        for optimiser in due[1:]:
            optimiser.check(loss)
        for optimiser in due:
            total += (
                optimiser.step(loss, self.lr_of(optimiser), own.adam_epsilon, own.grad_clip) ** 2
            )
        self._count_updates(self.num_updates + 1)
        return float(total**0.5)

    def _count_updates(self, count: int) -> None:
        self.num_updates = count
        for policy in self.policies.values():
            policy.updates = count

    @property
    def lr(self) -> float:
        return value_at(self.settings.lr, self.lifetime_steps)

    def rate(self, schedule: float | list[list[float]] | None) -> float:
        """A rate that follows `lr` unless it is set."""
        return self.lr if schedule is None else value_at(schedule, self.lifetime_steps)

    def due_optimisers(self) -> list[Adam]:
        return self.optimisers

    def lr_of(self, optimiser: Adam) -> float:
        return self.lr

    def follow_schedules(self, lifetime_steps: int) -> None:
        self.lifetime_steps = lifetime_steps

    def weights_replaced(self, policy_id: str) -> None:
        """The user has set one of its policies' weights."""
        return None

    def subject(self) -> dict[str, Any]:
        """What its state is about: that of a learner with another subject is of no use to it."""
        recording, agents = self.recording, self.assignment.mapping.roster.agents
        members = recording.central.members if recording.central else ()
        return {
            "policies": list(self.policies),
            "reads": [str(agents[member]) for member in members],
            "named": sorted(str(agents[member]) for member in recording.named),
            "sizes": [optimiser.gradient.size for optimiser in self.optimisers],
        }

    def fits(self, assignment: Assignment) -> bool:
        """Whether this very object can go on under a changed assignment. If not, a new one is made
        and given its state."""
        old = self.assignment
        if assignment.policies != self.policies or assignment.seed != old.seed:
            return False
        if self.device != self._device_under(assignment):
            return False
        names = "compute", "replay_buffer_config", "critic_agents", "critic_input", "twin_q"
        if any(
            getattr(old.settings, n, None) != getattr(assignment.settings, n, None) for n in names
        ):
            return False
        return self.recording.central is None or (
            assignment.mapping.roster == old.mapping.roster
            and assignment.teammates == old.teammates
            and team_of(assignment)[0] == self.recording.central
        )

    def _device_under(self, assignment: Assignment) -> torch.device:
        changed = copy.copy(self)
        changed.settings = assignment.settings
        return changed._choose_device()

    def adopt(self, assignment: Assignment) -> None:
        self.assignment, self.settings = assignment, assignment.settings
        statistics, self.pipeline = self.pipeline.get_state(), self._make_pipeline()
        self.pipeline.set_state(statistics)

    def in_force(self) -> dict[str, Any]:
        """The part of a report that is not a mean."""
        place = "" if self.device == CPU else f" on {self.device}"
        return {
            "lr": self.lr,
            "num_gradient_updates_lifetime": self.num_updates,
            "compute": "kernels" if self.kernels else "torch" + place,
        }

    def report(self) -> dict[str, dict[str, Any]]:
        """For each policy, the means since the last report and the values in force."""
        return {
            policy_id: {"total_loss": None, **means.take(), **self.in_force()}
            for policy_id, means in self.metrics.items()
        }

    def get_state(self) -> State:
        return {
            "subject": self.subject(),
            "generator": self.generator.bit_generator.state,
            "num_updates": self.num_updates,
            "connectors": copy.deepcopy(self.pipeline.get_state()),
            "optimisers": [optimiser.get_state() for optimiser in self.optimisers],
        }

    def bulk_state(self) -> State:
        """The state that a checkpoint may leave out. `set_state` takes both together."""
        return {}

    def set_state(self, state: State) -> None:
        self.generator.bit_generator.state = state["generator"]
        self._count_updates(state["num_updates"])
        self.pipeline.set_state(state["connectors"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.set_state(saved)
