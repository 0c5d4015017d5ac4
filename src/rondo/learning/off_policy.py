"""The base of replay learners, which store experience and learn from samples of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

import torch
from pydantic import BeforeValidator
from torch import nn

from rondo.config.fields import Count, Fraction, NonNegative, Positive, Size, as_list, setting
from rondo.config.settings import Declared, Settings
from rondo.connectors.base import LearnerContext
from rondo.errors import ConfigError, NumericalError, logger
from rondo.experience.replay import Replay
from rondo.experience.samplers import Transitions
from rondo.experience.table import Table
from rondo.fused.loss import FusedLoss
from rondo.learning.hindsight import HindsightFeed, require_relabelling
from rondo.learning.learner import Errors, Learner
from rondo.learning.replay_feed import BatchTransform, ReplayFeed
from rondo.learning.spec import LearnerSpec
from rondo.learning.transitions import TransitionBatches, with_histories
from rondo.maths.trees import Array, Columns, State
from rondo.sampling.data_spec import DataSpec
from rondo.sampling.messages import Fragment

# The normalisers are updated from every batch of the warm-up, and then from one in each period.
_STATISTICS_WARM_UP, _STATISTICS_PERIOD = 100, 16
_SETTINGS_OF_TYPE = {
    "prioritized": ("alpha", "beta"),
    "hindsight": ("relabel_share", "goal_strategy", "info_keys"),
}


def _replay_type(value: Any) -> Any:
    """Also takes RLlib's class names, such as PrioritizedEpisodeReplayBuffer."""
    name = str(value).lower()
    if name.endswith("replaybuffer") or name == "prioritised":
        return "prioritized" if "prioriti" in name else "uniform"
    return value


class ReplaySettings(Declared):
    """The keys of `replay_buffer_config`."""

    type: Annotated[
        Literal["uniform", "prioritized", "hindsight"], BeforeValidator(_replay_type)
    ] = setting("uniform", "replay", "How entries are drawn; hindsight also gives them new goals.")
    capacity: Size | None = setting(
        None, "replay", "Entries kept; null for a million, or as many as fit in max_bytes."
    )
    max_bytes: Size = setting(2**30, "replay", "The budget that a null capacity shrinks to.")
    alpha: NonNegative = setting(0.6, "replay", "How strongly errors count, if prioritized.")
    beta: Fraction = setting(0.4, "replay", "How fully weights undo the bias, if prioritized.")
    relabel_share: Fraction = setting(
        0.8, "replay", "The share of a batch that hindsight relabels."
    )
    goal_strategy: Literal["future", "final"] = setting(
        "future", "replay", "Hindsight's goals: from any later step of the episode, or its last."
    )
    info_keys: Annotated[list[str], BeforeValidator(as_list)] = setting(
        [], "replay", "The entries of info that hindsight keeps for the env's compute_reward."
    )


class ReplayLearnerSettings(Settings):
    """The settings of an algorithm with replay. `train_batch_size` is the rows of one update."""

    structural: ClassVar[tuple[str, ...]] = ("replay_buffer_config", "burn_in_len")

    replay_buffer_config: ReplaySettings = setting(ReplaySettings(), "training", "The replay.")
    training_intensity: Positive | None = setting(
        16.0, "training", "Rows learnt from for each env step; null for one update a fragment."
    )
    num_steps_sampled_before_learning_starts: Count = setting(
        1000, "training", "Env steps that fill the replay before the first update."
    )
    n_step: Size = setting(1, "training", "Rewards summed before a target bootstraps.")
    burn_in_len: Count = setting(
        0, "training", "With memory: steps that run before a sequence, and count in no loss."
    )
    target_network_update_freq: Count = setting(
        0, "training", "Env steps between target updates; 0 for after every gradient step."
    )
    tau: Fraction = setting(0.005, "training", "How far an update moves the targets; 1 copies.")

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """With hindsight `n_step` is 1, since the later actions were aimed at another goal. With
        memory the heads have a hidden layer, without which recurrent DQN learns more slowly."""
        values, replay = super().with_defaults(given), given.get("replay_buffer_config")
        if isinstance(replay, Mapping) and replay.get("type") == "hindsight":
            values["n_step"] = given.get("n_step", 1)
        model = values.get("model_config")
        if isinstance(model, Mapping) and (model.get("use_lstm") or model.get("use_gru")):
            values["model_config"] = {"head_fcnet_hiddens": [64], **model}
        return values

    def check(self) -> None:
        """Warn of settings that have no effect with replay, or with this type of it."""
        super().check()
        for name, default in ("vf_share_layers", False), ("initial_std", 1):
            if getattr(self.network, name) != default:
                logger.warning("model_config.%s has an effect only on on-policy algorithms.", name)
        replay = self.replay_buffer_config
        for kind, names in _SETTINGS_OF_TYPE.items():
            for name in names:
                is_set = getattr(replay, name) != ReplaySettings.model_fields[name].default
                if is_set and replay.type != kind:
                    logger.warning(
                        "replay_buffer_config.%s has an effect only with type %r.", name, kind
                    )


S = TypeVar("S", bound=ReplayLearnerSettings)
M = TypeVar("M", bound=nn.Module)


def _checked_td_errors(errors: Any, rows: Array) -> Array:
    if errors is None or errors.shape != rows.shape:
        raise ConfigError(
            "Prioritized replay needs `td_error` among the loss's metrics, with an entry for each "
            "row."
        )
    array: Array = torch.as_tensor(errors).cpu().numpy()
    if not math.isfinite(array.max()):
        raise NumericalError("The loss's `td_error` is not finite, so it cannot be a priority.")
    return array


class ReplayLearner(Learner[S]):
    """The base of a learner with replay. A subclass defines `loss`.

    The loss's batch has `obs`, `action_mask`, `actions`, `rewards` (summed over `n_step`),
    `next_obs`, `next_action_mask`, `discounts` and `weights`. Where the agent terminated,
    `discounts` is 0 and `next_obs` repeats `obs`. With prioritized replay the loss's metrics must
    include `td_error`, with an entry for each row. If the policy has memory, the rows are steps of
    sequences, and `obs` and `next_obs` are each a `rondo.networks.History`.

    Raises:
        ConfigError: the replay would not fit in memory, or does not suit the policy or the env.
    """

    settings_base = ReplayLearnerSettings
    unused_hooks = ("prepare", "forward", "run_epochs", "minibatches", "advantage_connector")
    feed: ReplayFeed

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        if self._has_hindsight:
            require_relabelling(self.policy)
        feed = HindsightFeed if self._has_hindsight else ReplayFeed
        self.feed = feed(spec, self.make_transform())
        self.feed.log = self.metrics[self.policy_id].add
        self._steps_since_targets = self._num_target_updates = 0

    @property
    def _has_hindsight(self) -> bool:
        return self.settings.replay_buffer_config.type == "hindsight"

    def make_transform(self) -> BatchTransform:
        """The transform from sampled entries to the loss's batch.

        An override must also set `self.data_spec`, which says what runners record.
        """
        transform = TransitionBatches(self.policy, raw=self._has_hindsight)
        self.data_spec = DataSpec(transform.split)
        return transform

    def target_of(self, module: M) -> M:
        """A target network, which trails a module as `tau` and `target_network_update_freq` say.

        Args:
            module: the policy's network, or a module that the learner holds.

        Returns:
            A copy that takes no gradient, and that is saved. Make it in `__init__`.
        """
        return self.runtime.targets.add(module)

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        """Store the runners' new fragments, and take the updates that are then due."""
        self.feed.store(fragments)
        steps, updates = self.feed.earn(env_steps)
        self._steps_since_targets += steps
        if not updates:
            return 0
        before = self.num_updates
        self.back_end.review(self)
        try:
            with self.runtime.computing(), self.reproducibly("update"):
                self._take_updates(updates)
        finally:
            self.runtime.publish()
        return (self.num_updates - before) * self.settings.train_batch_size

    def _take_updates(self, count: int) -> None:
        feed, period = self.feed, self.settings.target_network_update_freq
        # A long fragment spans several target updates, which are spread over its gradient steps.
        moves = max(1, self._steps_since_targets // period) if period else 1
        self._steps_since_targets -= (moves - 1) * period
        for done in range(count):
            if done and done * moves // count > (done - 1) * moves // count:
                self._steps_since_targets += period
            if (sampled := feed.sample(self.generator)) is None:
                break
            batch = feed.batch_of(sampled)
            step = self.num_updates
            is_due = step < _STATISTICS_WARM_UP or step % _STATISTICS_PERIOD == 0
            if is_due and self._counts_statistics():
                self.count_statistics(batch, sampled)
            if self.pipeline.changes_samples:
                batch = self._after_sampling(batch)
            errors = self.update(batch)
            if feed.replay.priorities is not None:
                errors = _checked_td_errors(errors, sampled.rows) / self.reward_scale
                feed.replay.priorities.update(sampled.rows, errors)
            if self.targets_are_due():
                self.runtime.targets.move(self.settings.tau)
                self._steps_since_targets %= max(1, period)
                self._num_target_updates += 1

    def _after_sampling(self, batch: Columns) -> Columns:
        if self.data_spec.shared:
            raise ConfigError(
                "A connector with runs_at_sampling needs a row for each decision, and this learner "
                "has one for each env step."
            )
        context = LearnerContext(
            cast(Table, None), self.settings, self.policy_id, log=self.feed.log
        )
        return self.pipeline.after_sampling(batch, context)

    def count_statistics(self, batch: Columns, sampled: Transitions) -> None:
        """Update the normalisers from the observations and one-step rewards of a batch."""
        if (normaliser := self.network.obs_normaliser) is not None:
            normaliser.update(batch["obs"])
        self.network.reward_normaliser.update(self.feed.rewards_of(sampled))

    @property
    def replay(self) -> Replay:
        """The store of past steps."""
        return self.feed.replay

    @property
    def reward_scale(self) -> float:
        """The size of a typical reward. A loss divides its TD errors by it."""
        return float(self.network.reward_normaliser.scale)

    def update(self, batch: Columns) -> Errors:
        """Take one gradient step.

        Args:
            batch: the loss's columns, as NumPy arrays.

        Returns:
            The size of each row's `td_error`, for its priority, or None if the loss gives none.
        """
        errors: Errors
        if self.fused is None:
            loss, metrics, errors = self.backward(with_histories(self.tensors(batch)))
        else:
            fused: FusedLoss = self.fused
            loss, metrics, errors = fused.backward(batch)
        norm = self.apply_gradients(loss)
        self.metrics[self.policy_id].add({**metrics, "total_loss": loss, "grad_norm": norm})
        return errors

    def targets_are_due(self) -> bool:
        """Whether the target networks move after this update."""
        return self._steps_since_targets >= self.settings.target_network_update_freq

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and the number of target updates."""
        return {**super().current_values(), "num_target_updates": self._num_target_updates}

    def get_state(self) -> State:
        """The counters that time the target updates."""
        return {
            "steps_since_targets": self._steps_since_targets,
            "num_target_updates": self._num_target_updates,
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._steps_since_targets = state["steps_since_targets"]
        self._num_target_updates = state["num_target_updates"]
