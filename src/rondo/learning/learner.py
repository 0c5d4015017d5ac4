"""`Learner`: a loss, and the hooks around it that an algorithm or a user may override."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import value_at
from rondo.config.settings import Settings
from rondo.connectors import CutSequences, GeneralAdvantageEstimation
from rondo.connectors.base import Connector
from rondo.connectors.learner_pipeline import LearnerPipeline
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.fused.gate import note_methods
from rondo.learning.attributes import uncopied
from rondo.learning.back_end import BackEnd
from rondo.learning.devices import CPU, choose_device
from rondo.learning.feeds import Feed
from rondo.learning.means import Means, Number, as_number, read
from rondo.learning.overrides import check_class, check_instance, check_result
from rondo.learning.runtime import Runtime
from rondo.learning.spec import LearnerSpec
from rondo.maths.seeds import derive_seed, generator
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.modes import is_built_in, training_mode
from rondo.networks.tensors import seeded, to_tensors
from rondo.sampling.data_spec import DataSpec, MakePostprocessor
from rondo.sampling.messages import Fragment

_REPLACEABLE = GeneralAdvantageEstimation, CutSequences
Errors: TypeAlias = Array | Tensor | None  # For each row; a tensor on a GPU.
S = TypeVar("S", bound=Settings)


class Learner(ABC, Generic[S]):
    """The base class of learners, each of which trains a policy by minimising `loss`.

    To change an algorithm, subclass its learner. For a new one, subclass `OnPolicyLearner` or
    `ReplayLearner`. Any `nn.Module` or `nn.Parameter` that a subclass makes in `__init__`, after
    calling `super().__init__(spec)`, is trained by the loss, moved to the device and saved.

    Args:
        spec: the policies, settings and seed that the run gives it.

    Attributes:
        network: the policy's network, on the learner's device. `network.module` is its `Module`.
        settings: the settings in force.
        generator: a NumPy generator that derives from the run's seed, and is saved.
        lifetime_steps: the run's count of env steps, which schedules follow.
        needs_next_obs: set it on a subclass to get the column `next_obs` in the batch.
        info_keys: set it on a subclass to get these entries of `info`, as float32, in `infos`.
    """

    needs_next_obs: ClassVar[bool] = False
    info_keys: ClassVar[Sequence[str]] = ()
    asynchronous: ClassVar[bool] = False  # Whether runners sample on while it learns.
    shares_updates: ClassVar[bool] = False  # Whether several learners can split its minibatches.
    trains_teams: ClassVar[bool] = False  # Whether it takes all policies with the same settings.
    sums_rewards: ClassVar[bool] = False  # Whether it learns from the sum of its agents' rewards.
    fuses_critics: ClassVar[bool] = False  # Whether its critics' layers may run by kernel too.
    fused_loss: ClassVar[str | None] = None  # The kernel that was written for this class's loss.
    settings_base: ClassVar[type[Settings]] = Settings  # What its settings must derive from.
    unused_hooks: ClassVar[Sequence[str]] = ()  # Methods that it never calls, and refuses.
    feed: Feed

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        note_methods(cls)

    def __init__(self, spec: LearnerSpec) -> None:
        self.spec, self.policies = spec, spec.policies
        self.settings: S = spec.settings
        self.policy_id, self.policy = next(iter(self.policies.items()))
        self.settings.check_actions(self.policy.layout)
        self.generator: np.random.Generator = generator(spec.seed, "learner", *self.policies)
        self.lifetime_steps = 0
        self.metrics = {policy_id: Means() for policy_id in self.policies}
        self.data_spec = DataSpec()
        self.runtime = Runtime(spec, self.choose_device(self.settings))
        self.network: Any = self.runtime.networks[self.policy_id]
        self.back_end = BackEnd()

    @classmethod
    def create(cls, spec: LearnerSpec) -> Self:
        """A learner that is ready to learn: constructed, on its device, and with its optimisers.

        Raises:
            ConfigError: the class, its modules or its optimisers could not work as they are.
        """
        check_class(cls, spec.settings)
        # A network that `__init__` deep-copies must share its normalisers, as a target does.
        normalisers = {
            one for p in spec.policies.values() for one in p.network.normalisers.values()
        }
        seed = derive_seed(spec.seed, "learner modules", *spec.policies)
        with seeded(seed), uncopied(normalisers):
            learner = cls(spec)
        check_instance(learner)
        learner._start()
        return learner

    def _start(self) -> None:
        self.feed.pipeline = self._make_pipeline()
        self.data_spec = self.data_spec_for(self.settings)
        self.runtime.take_modules(vars(self))
        self.runtime.make_optimisers(
            self.parameter_groups(), self.configure_optimizers(), vars(self)
        )
        self._configured_for = self.lifetime_steps, self.lr, self.settings
        self.runtime.check_settings_used(self.lr, self.settings)
        self._is_loss_checked = False
        for policy in self.policies.values():
            policy.reconsider_kernels()
        self.back_end.choose(self)

    # What subclasses override

    @abstractmethod
    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The loss of a minibatch.

        Args:
            batch: columns of tensors on the learner's device.

        Returns:
            A tensor with one number, and a dict of numbers whose means appear in the result.
        """

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Torch optimisers for some of the parameters, or for all. Rondo's Adam trains the rest.

        Rondo clips their gradients, steps them and saves their state. It asks again whenever the
        step count or the settings have changed, so their rates can follow either. The new
        optimisers take over the state of the old.

        Returns:
            The same classes of optimiser, over the same parameters, on every call.
        """
        return []

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The modules that each get an Adam of their own.

        Returns:
            Each module by the name that `learning_rate` gets. The parameters that are in none
            form a last group, "other modules".
        """
        return {"policy": self.network}

    def learning_rate(self, group: str) -> float | None:
        """The rate of one of Rondo's Adams for the next step.

        Args:
            group: a name from `parameter_groups`, or "other modules".

        Returns:
            The rate, or None to leave the group out of that step.
        """
        return self.lr

    def _counts_statistics(self) -> bool:
        """Whether to update the normalisers. With learning rates of 0 a policy must not change."""
        rates = (self.learning_rate(optimiser.name) for optimiser in self.runtime.optimisers)
        return self.runtime.has_torch_optimisers or any(rates)

    def default_connectors(self) -> list[Connector]:
        """The learner connectors that follow the user's."""
        return []

    def follow_schedules(self, lifetime_steps: int) -> None:
        """Take the run's count of env steps, and set how much the policies explore.

        Args:
            lifetime_steps: the env steps that the run has sampled in all.
        """
        self.lifetime_steps = lifetime_steps
        if (level := self.settings.exploration_at(lifetime_steps)) is not None:
            for policy in self.policies.values():
                policy.explore_at(level)

    def current_values(self) -> dict[str, Any]:
        """The entries of a result that are not means, such as the rate in force.

        Returns:
            Numbers or strings by name. An override adds to its base's.
        """
        place = "" if self.device == CPU else f" on {self.device}"
        return {
            "lr": self.lr,
            "num_gradient_updates_lifetime": self.num_updates,
            "compute": "torch" + place if self.fused is None else "kernels",
            "compiled_layers": self.back_end.has_kernels,
        }

    def get_state(self) -> State:
        """The learner's state other than modules and optimisers, such as counters.

        Returns:
            JSON values and NumPy arrays by name. An override adds to its base's.
        """
        return {}

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave, on a resume or to undo a failed update.

        Args:
            state: at least the keys of `get_state`. An override passes it on to its base.
        """

    def reconfigure(self, spec: LearnerSpec) -> None:
        """Go on under changed settings.

        Args:
            spec: the new spec. An override passes it on to its base, which sets `self.settings`.
        """
        self.spec = self.runtime.spec = self.feed.spec = spec
        self.settings = spec.settings
        statistics, self.feed.pipeline = self.pipeline.get_state(), self._make_pipeline()
        self.pipeline.set_state(statistics)

    @classmethod
    def build_network(cls, observations: Space, layout: ActionLayout, settings: S) -> Any:
        """A new network for a policy. `.rl_module(module=...)` is the simpler way to change it.

        Args:
            observations: the space that the `env_to_module` connectors put out.
            layout: the action space, as a network sees it.
            settings: the policy's settings.

        Returns:
            A `PolicyNetwork` of the kind that the algorithm's loss calls.
        """
        return settings.build_network(observations, layout)

    def postprocessor(self, config: AlgorithmConfig) -> MakePostprocessor | None:
        """A factory of the function that runners apply to the learner's tables, if there is one.

        Args:
            config: the config as the learner's policy sees it.
        """
        return None

    def choose_device(self, settings: S) -> torch.device:
        """The device on which the learner computes under these settings.

        Raises:
            ConfigError: the device that they name is not available.
        """
        return choose_device(settings, self.policies.values())

    # What subclasses call

    @property
    def device(self) -> torch.device:
        """The device on which the learner computes."""
        return self.runtime.device

    @property
    def fused(self) -> Any:
        """The compiled form of the loss, or None where torch computes it."""
        return self.back_end.loss

    @property
    def pipeline(self) -> LearnerPipeline:
        """The learner connectors."""
        return self.feed.pipeline

    @property
    def num_updates(self) -> int:
        """The number of gradient steps so far."""
        return self.runtime.num_updates

    @property
    def lr(self) -> float:
        """The setting `lr`, at this point of its schedule."""
        return value_at(self.settings.lr, self.lifetime_steps)

    def rate(self, schedule: float | list[list[float]] | None) -> float:
        """The present value of a further learning rate.

        Args:
            schedule: a setting's value: a number, a schedule, or None to follow `lr`.
        """
        return self.lr if schedule is None else value_at(schedule, self.lifetime_steps)

    def tensors(self, arrays: Tree) -> Tree:
        """A tree of arrays as tensors on the learner's device."""
        return to_tensors(arrays, self.device)

    def standardise(self, obs: Tree) -> Tree:
        """Observations as the policy's layers read them, for a module that the learner holds.

        Args:
            obs: a batch's `obs` or `next_obs`, as tensors.

        Returns:
            The same under `normalize_observations`, or unchanged where that is off.
        """
        normaliser = self.network.obs_normaliser
        return obs if normaliser is None else normaliser.standardise(obs)

    def backward(self, batch: Columns) -> tuple[Number, dict[str, Any], Errors]:
        """Compute `loss` and its gradient, without applying it.

        Afterwards each parameter has its `grad`, and a change to that is what gets applied.

        Args:
            batch: columns of tensors on the learner's device.

        Returns:
            The loss, its metrics, and the size of each row's `td_error` if the metrics had that.

        Raises:
            ConfigError: `loss` returned anything but a differentiable number and a dict.
        """
        loss, metrics = self._checked_loss(batch)
        self.runtime.backward(loss)
        if (errors := metrics.pop("td_error", None)) is None:
            return as_number(loss), metrics, None
        errors = torch.as_tensor(errors).detach().abs()
        metrics["td_error_mean"] = errors.mean()
        return as_number(loss), metrics, errors.numpy() if self.device == CPU else errors

    def _checked_loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        name, modules = f"{type(self).__name__}.loss", self.runtime.with_training_mode
        # Dropout draws from torch's global generator.
        draws = seeded(int(self.generator.integers(2**63)), self.device) if modules else None
        try:
            with draws or nullcontext(), training_mode(modules), self.back_end.standing_in():
                result = self.loss(batch)
        except KeyError as error:
            error.add_note(
                f"The batch of {name} has the columns {sorted(batch)}. A learner asks for more "
                "with the class attributes needs_next_obs and info_keys."
            )
            raise
        loss, metrics = check_result(name, result)
        if not self._is_loss_checked:  # Once an iteration.
            self.runtime.check_loss(loss, vars(self))
            self._is_loss_checked = True
        return loss, metrics

    def reproducibly(self, stage: str) -> AbstractContextManager[None]:
        """A context that seeds torch's generator from the run's seed, for a user's hooks."""
        if is_built_in(self):
            return nullcontext()
        seed = derive_seed(
            self.spec.seed, stage, self.policy_id, self.num_updates, self.lifetime_steps
        )
        return seeded(seed, self.device)

    def apply_gradients(self, loss: Number) -> Number:
        """Clip the gradients and step the optimisers.

        Args:
            loss: the value whose gradient they hold.

        Returns:
            The norm of the whole gradient, before clipping.

        Raises:
            NumericalError: the loss or the gradient is not finite. Nothing has been applied.
        """
        if self.runtime.has_torch_optimisers:
            steps, lr, settings = self._configured_for
            if (steps, lr) != (self.lifetime_steps, self.lr) or settings is not self.settings:
                self._configured_for = self.lifetime_steps, self.lr, self.settings
                self.runtime.renew_optimisers(self.configure_optimizers())
                self.runtime.check_settings_used(self.lr, self.settings)
        return self.runtime.step(as_number(loss), self.learning_rate, self.settings)

    # What the training loop calls

    @abstractmethod
    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Take new experience, and update if the time has come.

        Args:
            env_steps: the env steps that the fragments cover.
            fragments: one from each runner that has delivered.

        Returns:
            The env steps trained on.
        """

    def report(self) -> dict[str, dict[str, Any]]:
        """For each policy, the means since the last report and the values in force."""
        self.runtime.check_optimisers_used()
        self._is_loss_checked = self.back_end.is_reviewed = False
        values = {**self.current_values(), **self.feed.report()}
        return {
            policy_id: read({"total_loss": None, **means.take(), **values})
            for policy_id, means in self.metrics.items()
        }

    def data_spec_for(self, settings: S) -> DataSpec:
        """The data that runners must record for the learner and its connectors.

        Raises:
            ConfigError: `info_keys` is a string, or the algorithm cannot give what is asked for.
        """
        askers: list[Any] = [self, self.feed, *settings.learner]
        for asker in askers:
            if isinstance(asker.info_keys, str):
                raise ConfigError(f"{type(asker).__name__}.info_keys must be a tuple of names.")
        keys = tuple(sorted({key for asker in askers for key in asker.info_keys}))
        next_obs = any(asker.needs_next_obs for asker in askers)
        if self.data_spec.shared and (keys or next_obs):
            raise ConfigError(
                "needs_next_obs and info_keys are for learners with a row for each decision. This "
                "one has a row for each env step, with every agent's next observation in `next`."
            )
        return dataclasses.replace(self.data_spec, next_obs=next_obs, info_keys=keys)

    def _make_pipeline(self) -> LearnerPipeline:
        given, defaults = self.settings.learner, []
        if self.settings.add_default_connectors_to_learner_pipeline:
            # A user's own estimator or cut stands in for the default one.
            replaced = tuple(c for c in _REPLACEABLE if any(isinstance(g, c) for g in given))
            defaults = [c for c in self.default_connectors() if not isinstance(c, replaced)]
        layout = None if self.data_spec.shared else self.policy.layout
        connectors = [*copy.deepcopy(given), *defaults]
        pipeline = LearnerPipeline(connectors, layout, self.feed.relabels_rewards)
        for label, connector in pipeline.labelled():
            seed = derive_seed(self.spec.seed, "learner connector", self.policy_id, label)
            connector.build_for(self.policy.env_to_module.output_space, seed)
        return pipeline
