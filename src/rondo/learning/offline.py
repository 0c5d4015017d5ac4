"""What offline algorithms share, and the base of those that draw rows straight from the data."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, PlainValidator
from torch import nn

from rondo.config.fields import Fraction, setting
from rondo.config.inputs import column_roles, data_source
from rondo.config.settings import Settings
from rondo.connectors.actions import ClipActions
from rondo.connectors.base import LearnerContext
from rondo.connectors.rewards import ScaleRewards
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.learning.dataset_feed import DatasetFeed
from rondo.learning.learner import Learner
from rondo.learning.means import read
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns, State
from rondo.offline.data import OfflineData, rows_with_outcomes
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.data_spec import DataSpec
from rondo.sampling.messages import Fragment

_COUNTED_ROWS, _COUNTED_AT_ONCE = 2**16, 2**10  # For the normalisers.
_HELD_OUT_ROWS = 2**11


def _space(value: Any) -> Any:
    if not isinstance(value, spaces.Space):
        raise ValueError(
            "it must be a Gymnasium space. In a file or after --set, write one as {$space: {type: "
            "Box, low: 0, high: 100, shape: [1], dtype: float32}}"
        )
    return value


class OfflineSettings(Settings):
    """The settings of an algorithm that learns from logged experience."""

    needs_rewards: ClassVar[bool] = True

    input_: Annotated[Any, PlainValidator(data_source)] | None = setting(
        None,
        "offline_data",
        "A CSV, Parquet or JSON Lines file, a glob or a list of those, a DataFrame, or a Minari "
        "dataset's id or folder.",
    )
    columns: Annotated[dict[str, Any], PlainValidator(column_roles)] = setting(
        {}, "offline_data", "The table's names for obs, actions, rewards, eps_id, t and the rest."
    )
    action_space: Annotated[Any, PlainValidator(_space)] | None = setting(
        None,
        "offline_data",
        "The space of a table's actions; null takes the env's, or else infers it.",
        also_in="environment",
    )
    held_out_share: Annotated[Fraction, Field(lt=1)] = setting(
        0.1, "offline_data", "The share of the episodes that is kept out of training, to judge by."
    )
    evaluation_estimator: Literal["auto", "dr", "fqe", "wis"] = setting(
        "auto",
        "evaluation",
        "The estimate on held-out episodes that an evaluation scores by; auto plays in the env if "
        "there is one, and otherwise takes dr.",
    )

    @property
    def dataset(self) -> str | None:
        """The name of the dataset."""
        if self.input_ is None:
            raise ConfigError(
                "An offline algorithm learns from logged experience, as the algorithm of the whole "
                "run. Name a table or a dataset with .offline_data(input_=...)."
            )
        return str(self.input_)

    @property
    def estimator(self) -> str | None:
        """The estimate that evaluations score by, or None if they play in an env."""
        if self.evaluation_estimator != "auto":
            return self.evaluation_estimator
        return None if self.env or self.evaluation_config.get("env") else "dr"


def require_plain_actions(policy: NeuralPolicy) -> None:
    """Refuse action connectors, through which logged actions cannot be traced back."""
    if not all(isinstance(connector, ClipActions) for connector in policy.module_to_env):
        raise ConfigError(
            "Recorded actions are the env's, and cannot be traced back through module_to_env "
            "connectors. Leave those out, and append them to the trained policy."
        )


class DatasetSettings(OfflineSettings):
    """The settings of an algorithm that draws single rows from the data. `train_batch_size` is the
    rows of one update, and env steps count the rows drawn."""

    defaults = {
        "lr": 1e-3,
        "train_batch_size": 256,
        "num_envs_per_env_runner": 1,
        "min_sample_timesteps_per_iteration": 64_000,
        "model_config": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"},
    }

    tau: Fraction = setting(0.005, "training", "How far each update moves the targets; 1 copies.")

    def check(self) -> None:
        """Refuse runners, memory, and a connector that needs rows in order."""
        super().check()
        if self.num_env_runners not in (0, "auto") or self.rollout_fragment_length != "auto":
            raise ConfigError(
                "This algorithm draws rows from the data, and samples nothing. Leave "
                "num_env_runners and rollout_fragment_length unset."
            )
        if any(isinstance(connector, ScaleRewards) for connector in self.learner):
            raise ConfigError(
                "ScaleRewards needs rows in order. Use normalize_rewards in its place."
            )


S = TypeVar("S", bound=DatasetSettings)
M = TypeVar("M", bound=nn.Module)


class DatasetLearner(Learner[S]):
    """The base of a learner that draws rows from logged experience. A subclass defines `loss`.

    The loss's batch is that of a `ReplayLearner` with `n_step=1`. Learner connectors run on each.

    Attributes:
        baseline: the value of earning the data's mean reward at every step. Critics learn what lies
            above it: `(1 - discounts) * baseline` is subtracted from the batch's `rewards`.
    """

    settings_base = DatasetSettings
    unused_hooks = ("prepare", "forward", "run_epochs", "minibatches", "advantage_connector")
    fuses_critics = True
    feed: DatasetFeed

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        require_plain_actions(self.policy)
        self.feed, self.data_spec = DatasetFeed(spec), DataSpec(uses_dataset_actions=True)
        self.baseline = 0.0
        self._has_counted = False
        self._is_held_out_reported = True

    @property
    def _data(self) -> OfflineData:
        assert self.spec.data is not None
        return self.spec.data

    @property
    def reward_scale(self) -> float:
        """The size of a typical reward. A loss divides its TD errors by it."""
        return float(self.network.reward_normaliser.scale)

    def target_of(self, module: M) -> M:
        """A target network, which trails a module by `tau`. Make it in `__init__`."""
        return self.runtime.targets.add(module)

    def _after_connectors(self, batch: Columns) -> Columns:
        if len(self.pipeline):
            log = self.metrics[self.policy_id].add
            context = LearnerContext(cast(Table, None), self.settings, self.policy_id, log=log)
            batch = self.pipeline(batch, context)
        due = (1 - batch["discounts"]) * np.float32(self.baseline)
        return batch | {"rewards": batch["rewards"] - due}

    def _count_statistics(self) -> None:
        """Fit the normalisers and the baseline. Once is enough, since the data never changes."""
        self._has_counted = True
        log, rows = self._data.log, self._data.training_rows
        rows = self.generator.choice(rows, min(len(rows), _COUNTED_ROWS), replace=False)
        pieces = np.array_split(rows, math.ceil(len(rows) / _COUNTED_AT_ONCE))
        if self.policy.env_to_module.has_statistics:
            for piece in pieces:
                self.feed.batch_of(log, piece, counting=True)
        if (deltas := self.policy.pop_stats()[0]) is not None:
            self.policy.merge_deltas([deltas])
        rewards, discounts = list[Array](), list[Array]()
        for piece in pieces:
            batch = self._after_connectors(self.feed.batch_of(log, piece))
            rewards.append(batch["rewards"])
            discounts.append(batch["discounts"])
            if self.network.obs_normaliser is not None:
                self.network.obs_normaliser.update(batch["obs"])
        paid = np.concatenate(rewards, dtype=float)
        decay = 1 - np.concatenate(discounts).mean()
        if self.network.reward_normaliser.is_on:
            self.network.reward_normaliser.update(paid - paid.mean())
            self.baseline = float(paid.mean() / decay) if decay > 0 else 0.0

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Take an update for each `train_batch_size` of these rows."""
        if not self._has_counted:
            self._count_statistics()
        log, rows, size = self._data.log, self._data.training_rows, self.settings.train_batch_size
        updates = math.ceil(env_steps / size)
        self.back_end.review(self)
        try:
            with self.runtime.computing(), self.reproducibly("update"):
                targets = self.runtime.targets.listed()
                for _ in range(updates):
                    drawn = rows[self.generator.integers(len(rows), size=size)]
                    self.update(self._after_connectors(self.feed.batch_of(log, drawn)))
                    self.runtime.targets.move(self.settings.tau, targets)
        finally:
            self._is_held_out_reported = False
            self.runtime.publish()
        return updates * size

    def update(self, batch: Columns) -> None:
        """Take one gradient step.

        Args:
            batch: the loss's columns, as NumPy arrays.
        """
        loss, metrics, _ = self.backward(self.tensors(batch))
        norm = self.apply_gradients(loss)
        self.metrics[self.policy_id].add({**metrics, "total_loss": loss, "grad_norm": norm})

    def report(self) -> dict[str, dict[str, Any]]:
        """The base class's metrics, with the loss and its terms on some held-out rows."""
        report = super().report()
        if self._is_held_out_reported:
            return report
        self._is_held_out_reported = True
        if (log := self._data.held_out_sample) is None:
            return report
        if len(rows := rows_with_outcomes(log, np.arange(log.size))[:_HELD_OUT_ROWS]):
            # A separate generator, so that this changes no random draw of training.
            training, self.generator = self.generator, np.random.default_rng(0)
            try:
                with self.runtime.computing(), self.back_end.standing_in(), torch.enable_grad():
                    batch = self._after_connectors(self.feed.batch_of(log, rows))
                    loss, metrics = self.loss(self.tensors(batch))
            finally:
                self.generator = training
            terms = {"loss": loss} | {k: v for k, v in metrics.items() if k.endswith("loss")}
            report[self.policy_id] |= read({f"held_out_{k}": v.detach() for k, v in terms.items()})
        return report

    def get_state(self) -> State:
        """The baseline, and whether the statistics have been counted."""
        return {"baseline": self.baseline, "has_counted": self._has_counted}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self.baseline, self._has_counted = state["baseline"], state["has_counted"]
