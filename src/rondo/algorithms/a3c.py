"""A3C (Mnih et al. 2016, arXiv:1602.01783): each runner computes A2C's gradient on its own
fragment, with the weights that it has, and the gradients are applied as they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from rondo.algorithms.a2c import A2CLearner, A2CSettings
from rondo.algorithms.devices import CPU
from rondo.algorithms.learner import Assignment
from rondo.config.builder import AlgorithmConfig
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.trees import Array, State
from rondo.networks.flat import to_tensors
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.messages import Fragment
from rondo.sampling.recording import MakeDigester


class A3CSettings(A2CSettings):
    """`train_batch_size` is the env steps of one runner's fragment."""


@dataclass
class Gradient:
    values: Array
    buffers: list[Array]  # Of a custom encoder, such as batch-norm statistics.
    loss: float
    metrics: dict[str, float]
    weights_version: int


class RunnerSide:
    """A second learner, around a runner's copy of the policy, that never applies anything."""

    def __init__(self, config: AlgorithmConfig, seed: int, policy: NeuralPolicy) -> None:
        alone = Assignment.detached({policy.policy_id: policy}, config.settings, seed)
        self._learner: A3CLearner = config.learner_type()(alone)

    def __call__(self, table: Table, lifetime_steps: int) -> Gradient | None:
        learner = self._learner
        learner.follow_schedules(lifetime_steps)
        if not len((batch := learner.prepare(table))["loss_mask"]):
            return None
        loss, metrics, _ = learner.backward(to_tensors(batch))
        (means := learner.metrics[learner.policy_id]).add(metrics)
        buffers = [array.copy() for array in learner.network.arrays()[1:]]
        values = learner.optimiser.gradient.copy()
        return Gradient(values, buffers, loss, means.take(), table.weights_version)

    def take_timers(self) -> dict[str, float]:
        return self._learner.pipeline.take_timers()

    def get_state(self) -> State:
        learner = self._learner
        return {
            "connectors": learner.pipeline.get_state(),
            "generator": learner.generator.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self._learner.pipeline.set_state(state["connectors"])
        self._learner.generator.bit_generator.state = state["generator"]


class A3CLearner(A2CLearner[A3CSettings]):
    asynchronous = learns_on_runners = True
    shares_updates = False

    def _choose_device(self) -> torch.device:
        if self.settings.device not in ("auto", "cpu"):
            raise ConfigError(
                f"A3C's runners compute its gradients, on the CPU and not on "
                f"{self.settings.device!r}. To learn on a GPU, use IMPALA or A2C."
            )
        return CPU

    @classmethod
    def digester(cls, config: AlgorithmConfig) -> MakeDigester:
        return partial(RunnerSide, config.for_one_policy(quietly=True), config.seed)

    def steps_per_fragment(self) -> int:
        length = self.settings.rollout_fragment_length
        return self.settings.train_batch_size if length == "auto" else super().steps_per_fragment()

    steps_wanted = steps_per_fragment

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        trained = 0
        for fragment in fragments:
            if (gradient := fragment.digests.get(self.policy_id)) is None:
                continue
            self.note_lag(gradient.weights_version)
            self.optimiser.gradient[:] = gradient.values
            norm = self.apply_gradients(gradient.loss)
            self.network.load_arrays([self.network.weights, *gradient.buffers])
            own = {"total_loss": gradient.loss, "grad_norm": norm}
            self.metrics[self.policy_id].add(gradient.metrics | own)
            self.policy.version += 1
            trained += fragment.env_steps
        return trained


class A3CConfig(AlgorithmConfig):
    algorithm = "A3C"
    settings_class = A3CSettings
    default_learner = A3CLearner
