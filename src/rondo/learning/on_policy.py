"""The base of on-policy learners, which fill a batch, learn from it, and drop it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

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
from rondo.errors import ConfigError, logger
from rondo.experience.table import Table
from rondo.learning.feeds import BatchFeed
from rondo.learning.gradients import Autograd, Gradients
from rondo.learning.learner import Learner
from rondo.learning.means import Number, read
from rondo.learning.spec import LearnerSpec
from rondo.maths.returns import explained_variance
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, Columns, take
from rondo.networks.actor_critic import ActorCritic, StochasticActor
from rondo.networks.checks import require_finite
from rondo.networks.modes import has_batch_statistics
from rondo.networks.probing import example_outputs, require_output
from rondo.networks.tensors import seeded
from rondo.sampling.messages import Fragment

_PIECE_ROWS = 1024


@cache  # So that it warns once for each algorithm.
def _warn_of_imposed_actions(algorithm: str) -> None:
    logger.warning(
        "%s learns only from its own actions, so those of log_action count as part of the env, and "
        "not in the loss. DQN, SAC and TD3 learn from them.",
        algorithm,
    )


class OnPolicySettings(Settings):
    """The settings of an algorithm that learns from each batch once, and then drops it."""

    network_class: ClassVar[Any] = ActorCritic


class AdvantageSettings(OnPolicySettings):
    """The settings of an algorithm that estimates advantages."""

    lambda_: Fraction = setting(0.95, "training", "GAE's trade of bias (0) against variance (1).")
    standardize_advantages: Flag = setting(
        True, "training", "Whether each batch's advantages get mean 0 and deviation 1."
    )


class ActorCriticSettings(AdvantageSettings):
    """The settings of a policy gradient with a critic and an entropy bonus."""

    vf_loss_coeff: NonNegative = setting(0.5, "training", "Weight of the critic's loss.")
    entropy_coeff: Schedule = setting(0.0, "training", "Weight of the entropy bonus.")


class MinibatchSettings(OnPolicySettings):
    """The settings of an algorithm that takes several epochs of minibatches on each batch."""

    minibatch_size: Size = setting(
        256, "training", "Rows for each gradient step. The default shrinks to a smaller batch."
    )
    num_epochs: Size = setting(8, "training", "Passes over each batch.")

    @property
    def rows_per_update(self) -> int:
        """The rows of a minibatch."""
        return self.minibatch_size

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The default `minibatch_size` shrinks to a smaller batch."""
        values = super().with_defaults(given)
        with suppress(ValueError):  # Validation will report a bad batch size.
            usual = values.get("minibatch_size", cls.model_fields["minibatch_size"].default)
            if "minibatch_size" not in given and "train_batch_size" in given:
                values["minibatch_size"] = max(1, min(usual, whole(given["train_batch_size"])))
        return values

    def check(self) -> None:
        """Refuse a minibatch that is larger than the batch."""
        super().check()
        if self.minibatch_size > self.train_batch_size:
            raise ConfigError(
                f"minibatch_size ({self.minibatch_size}) is larger than train_batch_size "
                f"({self.train_batch_size}). Lower the first or raise the second."
            )


S = TypeVar("S", bound=Settings)
WithCritic = TypeVar("WithCritic", bound=ActorCriticSettings)


class OnPolicyLearner(Learner[S]):
    """The base of a learner without replay. A subclass defines `loss`.

    One update is `prepare`, which runs the learner connectors, and then `update`, which takes the
    gradient steps. The loss's batch has the columns that the connectors put out.
    """

    shares_updates = True
    feed: BatchFeed

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.feed = BatchFeed(spec)
        # Set with several learners, to run `update` on them all and to sum their gradients.
        self.group_update: Callable[[Any, Columns], None] | None = None
        self.share_gradients: Callable[[Gradients, Columns], Gradients] | None = None
        network, needs_value = self.policy.network, self.advantage_connector() is not None
        if network.is_custom and needs_value and not isinstance(network, StochasticActor):
            for method in None, "forward_value":
                outputs = example_outputs(network, self.policy.env_to_module.output_space, method)
                require_output(network, outputs, self.policy.config.algorithm, "value")

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Take the runners' new fragments, and once the batch is whole, update on it."""
        tables, steps = self.feed.add(env_steps, fragments)
        if not tables:
            return 0
        if self.asynchronous:
            for table in tables:
                self.note_lag(table.weights_version)
        self.back_end.review(self)
        with self.runtime.computing(), ExitStack() as undo:
            # These restore what `prepare` changes, unless the update completes.
            undo.callback(self.policy.set_normaliser_state, self.policy.normaliser_state())
            undo.callback(self.feed.set_state, self.feed.get_state())
            with self.reproducibly("prepare"):
                batch = self.prepare(Table.join(tables))
            if not len(batch["loss_mask"]):
                return 0
            before = self.snapshot()
            try:
                with self.runtime.checking_at_the_end():
                    if self.group_update is None:
                        with self.reproducibly("update"):
                            self.update(batch)
                    else:
                        self.group_update(self, batch)
            except BaseException:
                # Half an update is of no use: the steps before a non-finite one led up to it.
                self.roll_back(before)
                raise
            undo.pop_all()
        self.runtime.publish()
        return steps

    def prepare(self, table: Table) -> Columns:
        """Run the learner connectors, and drop the rows or sequences in which nothing counts.

        Args:
            table: the batch's experience. An override may change its `columns`, such as
                `rewards`, before it calls its base. With several learners, only the first does.

        Returns:
            Columns of NumPy arrays, for `update`.

        Raises:
            ConfigError: the connectors did not give a column that the loss needs.
        """
        if (normaliser := self.network.obs_normaliser) and self._counts_statistics():
            normaliser.update(table.columns["obs"])
        means = self.metrics[self.policy_id]
        estimates = self.values, self.log_probs, self._count_returns
        context = LearnerContext(table, self.settings, self.policy_id, *estimates, log=means.add)
        columns = {**table.columns, "loss_mask": np.ones(len(table), bool)}
        if "is_imposed" in columns:
            columns["loss_mask"] = ~columns.pop("is_imposed")
            _warn_of_imposed_actions(self.policy.config.algorithm)
        batch = self.pipeline(columns, context)
        needed = {"seq_lens": "CutSequences"} if self.network.state_size else {}
        if (source := self.advantage_connector()) and self.settings.learner_class is None:
            needed |= dict.fromkeys(("advantages", "value_targets"), source.name)
        if missing := sorted(needed.keys() - batch.keys()):
            raise ConfigError(
                f"The learner pipeline of policy {self.policy_id!r} gave no {missing[0]!r}. "
                f"Without the default connectors, add {needed[missing[0]]}() or a connector of "
                "your own."
            )
        mask = batch["loss_mask"]
        means.add({"num_module_steps_trained": np.count_nonzero(mask)})
        if "vf_preds" in batch and mask.any():
            explained = explained_variance(batch["value_targets"][mask], batch["vf_preds"][mask])
            means.add({"vf_explained_var": explained})
        counts = mask.reshape(len(mask), -1).any(axis=1)
        return batch if counts.all() else dict(take(batch, np.flatnonzero(counts)))

    def _count_returns(self, batch: Columns) -> None:
        if self.network.reward_normaliser.is_on and self._counts_statistics():
            self.network.reward_normaliser.update(self.feed.returns_so_far(batch))

    def update(self, batch: Columns) -> None:
        """Take the gradient steps on one batch: epochs of minibatches if the settings have them,
        and otherwise one step on the whole. If it raises, all of its steps are undone.

        Args:
            batch: the arrays that `prepare` returned.
        """
        if isinstance(self.settings, MinibatchSettings):
            self.run_epochs(batch, self.settings)
            return
        gradients = self.gradients(batch)
        norm = self.apply_gradients(gradients.compute(np.arange(len(batch["loss_mask"]))))
        self.metrics[self.policy_id].add({**gradients.take_metrics(), "grad_norm": norm})

    def run_epochs(self, batch: Columns, settings: MinibatchSettings) -> dict[str, float]:
        """Take a gradient step on each minibatch of each epoch.

        Args:
            batch: columns of arrays.
            settings: the source of `num_epochs` and `minibatch_size`.

        Returns:
            The means of the last epoch's metrics.
        """
        gradients, epoch = self.gradients(batch), dict[str, Number]()
        for _ in range(settings.num_epochs):
            parts = self.minibatches(batch, settings.minibatch_size)
            norms = [self.apply_gradients(gradients.compute(rows)) for rows in parts]
            epoch = gradients.take_metrics()
            self.metrics[self.policy_id].add({**epoch, "grad_norm": sum(norms) / len(norms)})
        return read(epoch)

    def gradients(self, batch: Columns) -> Gradients:
        """The source of the minibatches' gradients: torch, through `loss`, or else a kernel."""
        gradients: Gradients = (
            Autograd(self.backward, batch, self.device)
            if self.fused is None
            else self.fused.gradients(batch)
        )
        return gradients if self.share_gradients is None else self.share_gradients(gradients, batch)

    def minibatches(self, batch: Columns, size: int) -> list[Array]:
        """A shuffle of the batch, in parts. Sequences stay whole, and their padding does not count.

        Args:
            batch: columns of arrays.
            size: the rows of each part. The last may have fewer.

        Returns:
            The indices of each part.
        """
        order = self.generator.permutation(len(batch["loss_mask"]))
        rows = batch["loss_mask"]
        if rows.ndim == 1 and rows.all():
            starts = list(range(size, len(order), size))
        else:
            rows = rows.reshape(len(order), -1).sum(axis=1)[order]
            starts = (np.flatnonzero(np.diff((np.cumsum(rows) - rows) // size)) + 1).tolist()
        ends_with_one = starts and rows[starts[-1] :].sum() == 1
        if ends_with_one and any(map(has_batch_statistics, self.runtime.trained)):
            starts.pop()  # Batch normalisation cannot take a single row.
        return [order[a:b] for a, b in zip([0, *starts], [*starts, None], strict=True)]

    def forward(self, batch: Columns) -> tuple[Any, Tensor]:
        """The network's outputs for a minibatch.

        Args:
            batch: the argument of `loss`.

        Returns:
            The action distribution and the values, with a row for each that `unpad` keeps.
        """
        distribution, values = self.network(batch)
        return distribution, values

    def advantage_connector(self) -> Connector | None:
        """The connector that adds `advantages` and `value_targets`, if the loss reads them."""
        return None

    def default_connectors(self) -> list[Connector]:
        """The advantage connector, and for a network with memory the cut into sequences."""
        cut = CutSequences() if self.network.state_size else None
        return [connector for connector in (self.advantage_connector(), cut) if connector]

    def critic_values(self, batch: Columns) -> Tensor:
        """The critic's estimate for each row of a batch of tensors."""
        values: Tensor = self.network.values(batch)
        return values

    def values(self, observed: Columns) -> Array:
        """The critic's estimate for each row of a batch of arrays."""
        if self.fused is not None:
            values: Array = self.fused.values(observed)
        else:
            values = self._in_pieces(self.critic_values, observed)
        if self.network.is_custom:
            require_finite(type(self.network.module).__name__, "'value'", values)
        return values

    def log_probs(self, rows: Columns) -> Array:
        """The log-probabilities of the rows' actions, under the present weights."""
        return self._in_pieces(
            lambda part: self.network.policy(part).log_prob(part["actions"]), rows
        )

    @torch.no_grad()
    def _in_pieces(self, function: Callable[[Columns], Tensor], columns: Columns) -> Array:
        """`function` of the rows in chunks, so that a batch of images is never all in floats."""
        starts = range(0, len(columns["slots"]), _PIECE_ROWS)
        pieces = (take(columns, slice(start, start + _PIECE_ROWS)) for start in starts)
        seed = derive_seed(self.spec.seed, "estimates", self.num_updates)
        draws = seeded(seed, self.device) if self.network.is_custom else nullcontext()
        with draws, self.back_end.standing_in():
            return torch.cat([function(self.tensors(piece)) for piece in pieces]).cpu().numpy()

    def note_lag(self, weights_version: int) -> None:
        """Report the policy lag: how many updates old the weights were that sampled a table."""
        lag = max(0, self.num_updates - weights_version)
        self.metrics[self.policy_id].add({"diff_num_grad_updates_vs_sampler_policy": lag})

    def snapshot(self) -> Any:
        """A copy of all that an update changes."""
        small = self.generator.bit_generator.state, copy.deepcopy(self.get_state())
        return self.runtime.snapshot(), *small

    def roll_back(self, snapshot: Any) -> None:
        """Return to a `snapshot`."""
        weights, self.generator.bit_generator.state, state = snapshot
        self.runtime.roll_back(weights)
        self.set_state(copy.deepcopy(state))


class ActorCriticLearner(OnPolicyLearner[WithCritic]):
    """The base of a policy gradient whose batch has GAE's `advantages` and `value_targets`."""

    settings_base = ActorCriticSettings

    def advantage_connector(self) -> Connector:
        """Generalised advantage estimation."""
        return GeneralAdvantageEstimation()

    @property
    def entropy_coeff(self) -> float:
        """The setting of that name, at this point of its schedule."""
        return value_at(self.settings.entropy_coeff, self.lifetime_steps)

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and the entropy bonus's weight."""
        return super().current_values() | {"curr_entropy_coeff": self.entropy_coeff}
