"""A3C (Mnih et al. 2016, arXiv:1602.01783): each runner computes A2C's gradient on its own
fragment, with the weights that it has, and the gradients are applied as they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from rondo.algorithms.a2c import A2CLearner, A2CSettings
from rondo.config.builder import AlgorithmConfig
from rondo.config.per_policy import for_one_policy
from rondo.config.typed import A3CBuilder
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.learning.devices import CPU
from rondo.learning.feeds import BatchFeed
from rondo.learning.on_policy import OnPolicyLearner
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, State
from rondo.networks.weights import buffers_of, copy_tensors
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.data_spec import MakePostprocessor
from rondo.sampling.messages import Fragment


class A3CSettings(A2CSettings):
    """The settings of A3C. `train_batch_size` is the env steps of one runner's fragment."""


@dataclass
class Gradient:
    """The message that a runner sends in place of a table."""

    values: list[Array]  # For each optimiser.
    buffers: list[Array]  # Of a custom network, such as batch-norm statistics.
    normalisers: State  # As they are once they have counted the table.
    loss: float
    metrics: dict[str, float]
    weights_version: int


class RunnerGradients:
    """A second learner, around a runner's copy of the policy, that never applies anything."""

    def __init__(self, config: AlgorithmConfig, seed: int, policy: NeuralPolicy) -> None:
        spec = LearnerSpec.detached({policy.policy_id: policy}, config.settings, seed)
        self._learner: OnPolicyLearner[Any] = config.learner_type().create(spec)

    def __call__(self, table: Table, lifetime_steps: int) -> Gradient | None:
        learner = self._learner
        learner.follow_schedules(lifetime_steps)
        with learner.reproducibly("update"):
            batch = learner.prepare(table)
            if not len(batch["loss_mask"]):
                return None
            loss, metrics, _ = learner.backward(learner.tensors(batch))
        means = learner.metrics[learner.policy_id]
        means.add(metrics)
        buffers = [buffer.numpy().copy() for buffer in buffers_of(learner.network)]
        values = [one.get_gradient().numpy().copy() for one in learner.runtime.optimisers]
        return Gradient(
            values,
            buffers,
            learner.policy.normaliser_state(),
            loss,
            means.take(),
            table.weights_version,
        )

    def take_timers(self) -> dict[str, float]:
        """The seconds spent in each learner connector since the last call."""
        return self._learner.pipeline.take_timers()

    def get_state(self) -> State:
        """The connectors' statistics and the generator."""
        learner = self._learner
        return {
            "connectors": learner.pipeline.get_state(),
            "generator": learner.generator.bit_generator.state,
            **learner.feed.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._learner.pipeline.set_state(state["connectors"])
        self._learner.generator.bit_generator.state = state["generator"]
        if "returns" in state:
            self._learner.feed.set_state(state)


class FragmentFeed(BatchFeed):
    """A feed in which each runner's fragment is a whole batch."""

    def steps_per_fragment(self) -> int:
        """A batch, or a fragment of the given length."""
        is_auto = self.settings.rollout_fragment_length == "auto"
        return self.steps_per_iteration if is_auto else super().steps_per_fragment()

    steps_wanted = steps_per_fragment


class A3CLearner(A2CLearner[A3CSettings]):
    """The learner of A3C, which applies the gradients that runners send."""

    asynchronous = True
    shares_updates = False
    unused_hooks = ("update", "run_epochs", "minibatches", "gradients")

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.feed = FragmentFeed(spec)

    def choose_device(self, settings: A3CSettings) -> torch.device:
        """The CPU."""
        if settings.device not in ("auto", "cpu"):
            raise ConfigError(
                f"A3C's runners compute its gradients, on the CPU and not on "
                f"{settings.device!r}. To learn on a GPU, use IMPALA or A2C."
            )
        return CPU

    def postprocessor(self, config: AlgorithmConfig) -> MakePostprocessor:
        """A factory of `RunnerGradients`, which computes a table's gradient on its runner.

        Raises:
            ConfigError: the learner holds a module that would have to train.
        """
        in_network = set(map(id, self.network.parameters()))
        for name, module in self.runtime.modules.items():
            if any(p.requires_grad and id(p) not in in_network for p in module.parameters()):
                raise ConfigError(
                    f"A3C's runners compute its gradients from the policy alone, so the learner's "
                    f"{name!r} cannot train. Use IMPALA or A2C, or put it in the policy's module."
                )
        return partial(RunnerGradients, for_one_policy(config, quietly=True), config.seed)

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Apply each fragment's gradient."""
        trained = 0
        for fragment in fragments:
            if (gradient := fragment.runner_outputs.get(self.policy_id)) is None:
                continue
            self.note_lag(gradient.weights_version)
            for optimiser, values in zip(self.runtime.optimisers, gradient.values, strict=True):
                optimiser.set_gradient(torch.tensor(values))
            norm = self.apply_gradients(gradient.loss)
            copy_tensors(buffers_of(self.network), map(torch.tensor, gradient.buffers))
            self.policy.set_normaliser_state(gradient.normalisers)
            metrics = {**gradient.metrics, "total_loss": gradient.loss, "grad_norm": norm}
            self.metrics[self.policy_id].add(metrics)
            self.runtime.publish()
            trained += fragment.env_steps
        return trained


class A3CConfig(A3CBuilder):
    """The config of asynchronous A2C, whose runners compute the gradients."""

    algorithm = "A3C"
    settings_class = A3CSettings
    default_learner = A3CLearner
