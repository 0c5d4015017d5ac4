"""What on-policy learners share: fill a batch, run its pipeline once, learn from it, drop it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.learner import Assignment, Learner, Means
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.peers import Gradients, Peers, SharedGradients
from rondo.config.fields import (
    Flag,
    Fraction,
    NonNegative,
    Schedule,
    Size,
    setting,
    value_at,
    whole,
)
from rondo.config.settings import Settings
from rondo.connectors.advantages import GeneralAdvantageEstimation
from rondo.connectors.base import Connector, LearnerContext
from rondo.connectors.sequences import CutSequences
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.returns import explained_variance
from rondo.maths.trees import Array, Columns, State, take
from rondo.networks.actions import ActionLayout
from rondo.networks.actor_critic import ActorCritic
from rondo.networks.distributions import ActionDistribution
from rondo.sampling.messages import Fragment

_PIECE_ROWS = 1024


class AdvantageSettings(Settings):
    lambda_: Fraction = setting(0.95, "training", "GAE's trade of bias (0) against variance (1).")
    standardize_advantages: Flag = setting(
        True, "training", "Whether each batch's advantages get mean 0 and deviation 1."
    )


class ActorCriticSettings(AdvantageSettings):
    vf_loss_coeff: NonNegative = setting(0.5, "training", "Weight of the critic's loss.")
    entropy_coeff: Schedule = setting(0.0, "training", "Weight of the entropy bonus.")


class MinibatchSettings(Settings):
    minibatch_size: Size = setting(
        256, "training", "Rows for each gradient step. The default shrinks to a smaller batch."
    )
    num_epochs: Size = setting(8, "training", "Passes over each batch.")

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = super().with_defaults(given)
        with suppress(ValueError):  # Validation will report a bad batch size.
            usual = values.get("minibatch_size", cls.model_fields["minibatch_size"].default)
            if "minibatch_size" not in given and "train_batch_size" in given:
                values["minibatch_size"] = max(1, min(usual, whole(given["train_batch_size"])))
        return values

    def check(self) -> None:
        super().check()
        if self.minibatch_size > self.train_batch_size:
            raise ConfigError(
                f"minibatch_size ({self.minibatch_size}) is larger than train_batch_size "
                f"({self.train_batch_size}). Lower the first or raise the second."
            )


OwnSettings = TypeVar("OwnSettings", bound=Settings)
WithCritic = TypeVar("WithCritic", bound=ActorCriticSettings)


class Autograd:
    def __init__(self, learner: "OnPolicyLearner[OwnSettings]", batch: Columns) -> None:
        self._learner, self._batch, self._means = learner, batch, Means()

    def compute(self, rows: Array) -> float:
        loss, metrics, _ = self._learner.backward(self._learner.tensors(take(self._batch, rows)))
        self._means.add({**metrics, "total_loss": loss})
        return loss

    def take_metrics(self) -> dict[str, float]:
        return self._means.take()


class OnPolicyLearner(Learner[OwnSettings]):
    network_family = "actor-critic"
    shares_updates = True

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        ((self.policy_id, self.policy),) = self.policies.items()
        assert isinstance(self.policy.network, ActorCritic)
        self.network = self.policy.network
        self.kernels = self.fuses(self.policy)
        self.optimiser = Adam(self.network, self.policy_id, self.kernels)
        self.optimisers.append(self.optimiser)
        self._tables: list[Table] = []
        self._steps_held = 0
        self._peers: Peers | None = None
        # With several learners, what has them all run `update_with`.
        self.lead: Callable[[Any, Columns], None] | None = None

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: OwnSettings
    ) -> ActorCritic:
        return ActorCritic(observations, layout, settings)

    @property
    def steps_per_iteration(self) -> int:
        return self.settings.train_batch_size

    @property
    def rows_per_update(self) -> int:
        return self.settings.train_batch_size

    def steps_per_fragment(self) -> int:
        own, envs = self.settings, self.assignment.envs_per_runner
        if own.rollout_fragment_length != "auto":
            return own.rollout_fragment_length * envs
        return math.ceil(own.train_batch_size / self.assignment.num_envs) * envs

    def note_lag(self, weights_version: int) -> None:
        lag = max(0, self.num_updates - weights_version)
        self.metrics[self.policy_id].add({"diff_num_grad_updates_vs_sampler_policy": lag})

    def steps_wanted(self) -> int:
        missing = self.settings.train_batch_size - self._steps_held
        length = self.settings.rollout_fragment_length
        return missing if length == "auto" else min(missing, length * self.assignment.num_envs)

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        self._tables += self.tables_in(fragments)
        self._steps_held += env_steps
        if self._steps_held < self.settings.train_batch_size:
            return 0
        tables, steps, self._tables, self._steps_held = self._tables, self._steps_held, [], 0
        if not tables:
            return 0
        for table in tables if self.asynchronous else ():
            self.note_lag(table.weights_version)
        with self.on_device():
            batch = self.prepare(Table.join(tables))
        if not len(batch["loss_mask"]):
            return 0
        before = self.snapshot()
        try:
            self.update_with(None, batch) if self.lead is None else self.lead(self, batch)
        except BaseException:
            # Half an update is of no use: the steps before a non-finite one led up to it.
            self.roll_back(before)
            raise
        self.policy.version += 1
        return steps

    def update_with(self, peers: Peers | None, batch: Columns) -> None:
        self._peers = peers
        with self.on_device():
            self.update(batch)

    def snapshot(self) -> tuple[list[Array], State]:
        return [array.copy() for array in self.network.arrays()], self.get_state()

    def roll_back(self, snapshot: tuple[list[Array], State]) -> None:
        self.network.load_arrays(snapshot[0])
        self.set_state(snapshot[1])

    def advantage_connector(self) -> Connector | None:
        return None

    def default_connectors(self) -> list[Connector]:
        cut = CutSequences() if self.settings.network.is_recurrent else None
        return [connector for connector in (self.advantage_connector(), cut) if connector]

    def prepare(self, table: Table) -> Columns:
        """Run the learner pipeline, and drop the rows or chunks in which nothing counts."""
        context = LearnerContext(table, self.settings, self.policy_id, self.values, self.log_probs)
        batch = self.pipeline({**table.columns, "loss_mask": np.ones(len(table), bool)}, context)
        needed = {"seq_lens": "CutSequences"} if self.settings.network.is_recurrent else {}
        if (source := self.advantage_connector()) and self.settings.learner_class is None:
            needed |= dict.fromkeys(("advantages", "value_targets"), source.name)
        for column in sorted(needed.keys() - batch.keys()):
            raise ConfigError(
                f"The learner pipeline of policy {self.policy_id!r} gave no {column!r}. Without "
                f"the default connectors, add {needed[column]}() or a connector of your own."
            )
        mask, means = batch["loss_mask"], self.metrics[self.policy_id]
        means.add({"num_module_steps_trained": np.count_nonzero(mask)})
        if "vf_preds" in batch and mask.any():
            explained = explained_variance(batch["value_targets"][mask], batch["vf_preds"][mask])
            means.add({"vf_explained_var": explained})
        counts = mask.reshape(len(mask), -1).any(axis=1)
        return batch if counts.all() else dict(take(batch, np.flatnonzero(counts)))

    def minibatches(self, batch: Columns, size: int) -> list[Array]:
        """A shuffle of the batch, in parts of `size` rows; the last may be short. Chunks stay
        whole, and their padding does not count."""
        order = self.generator.permutation(len(batch["loss_mask"]))
        if "seq_lens" not in batch:
            return [order[start : start + size] for start in range(0, len(order), size)]
        rows = batch["loss_mask"].sum(axis=1)[order]
        return np.split(order, np.flatnonzero(np.diff((np.cumsum(rows) - rows) // size)) + 1)

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Tensor]:
        """The action distribution and the value of each row that `counted_rows` gives."""
        distribution, values = self.network(batch)
        return distribution, values

    def critic_values(self, batch: Columns) -> Tensor:
        return self.network.values(batch)

    def values(self, observed: Columns) -> Array:
        if self.kernels:
            return self.network.values_by_kernel(observed["obs"])
        return self._in_pieces(self.critic_values, observed)

    def log_probs(self, rows: Columns) -> Array:
        """Of the rows' actions, under the present weights."""
        return self._in_pieces(lambda own: self.network.policy(own).log_prob(own["actions"]), rows)

    @torch.no_grad()
    def _in_pieces(self, function: Callable[[Columns], Tensor], columns: Columns) -> Array:
        """So that a batch of images is never in floats all at once."""
        starts = range(0, len(columns["slots"]), _PIECE_ROWS)
        pieces = (take(columns, slice(start, start + _PIECE_ROWS)) for start in starts)
        return torch.cat([function(self.tensors(piece)) for piece in pieces]).cpu().numpy()

    def run_epochs(self, batch: Columns, own: MinibatchSettings) -> dict[str, float]:
        """Returns the last epoch's metrics."""
        gradients = self.shared_gradients(batch)
        for _ in range(own.num_epochs):
            parts = self.minibatches(batch, own.minibatch_size)
            norms = [self.apply_gradients(gradients.compute(rows)) for rows in parts]
            epoch = gradients.take_metrics()
            self.metrics[self.policy_id].add({**epoch, "grad_norm": fmean(norms)})
        return epoch

    def gradients(self, batch: Columns) -> Gradients:
        return Autograd(self, batch)

    def shared_gradients(self, batch: Columns) -> Gradients:
        own = self.gradients(batch)
        if self._peers is None:
            return own
        return SharedGradients(own, self.optimisers, batch["loss_mask"], self._peers)

    @abstractmethod
    def update(self, batch: Columns) -> None: ...

    def get_state(self) -> State:
        return {
            **super().get_state(),
            "tables": [table.get_state() for table in self._tables],
            "steps_held": self._steps_held,
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._tables = [Table.from_state(table) for table in state["tables"]]
        self._steps_held = state["steps_held"]


class ActorCriticLearner(OnPolicyLearner[WithCritic]):
    def advantage_connector(self) -> Connector:
        return GeneralAdvantageEstimation()

    @property
    def entropy_coeff(self) -> float:
        return value_at(self.settings.entropy_coeff, self.lifetime_steps)

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | {"curr_entropy_coeff": self.entropy_coeff}
