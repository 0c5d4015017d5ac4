"""The feed of replay learners: a store, a sampler, and a transform from samples to batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from rondo.connectors.base import LearnerContext
from rondo.errors import ConfigError, logger
from rondo.experience.hindsight import ACHIEVED
from rondo.experience.replay import Replay
from rondo.experience.samplers import SequenceSampler, StepSampler, Transitions
from rondo.experience.table import Table
from rondo.learning.feeds import Feed
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns, State, leaves, take
from rondo.sampling.messages import Fragment

_DEFAULT_CAPACITY = 1_000_000
_REMOTE_FRAGMENT = 16  # Steps of each env that make a message to a runner process worth sending.


def _same(one: Array, other: Array) -> bool:
    return one is other or np.array_equal(one, other)


class BatchTransform(Protocol):
    """A function from sampled entries of a replay to the batch that a loss reads."""

    history: int  # How many earlier entries of its episode a sampled one needs.

    def example(self) -> Columns:
        """One row of every column that the replay must keep."""

    def __call__(self, replay: Replay, sampled: Transitions) -> Columns:
        """The batch, as arrays."""


class ReplayFeed(Feed):
    """The feed of replay learners, which stores every row and counts the updates that are due."""

    def __init__(self, spec: LearnerSpec, transform: BatchTransform) -> None:
        super().__init__(spec)
        self.transform = transform
        self.log: Callable[[dict[str, Any]], None] = lambda numbers: None  # For the connectors.
        config, example = self.settings.replay_buffer_config, self._example()
        prioritised = config.type == "prioritized"
        row_bytes = Replay.bytes_per_row(example, prioritised)
        capacity = config.capacity or max(1, min(_DEFAULT_CAPACITY, config.max_bytes // row_bytes))
        spec.memory.reserve(self._key, capacity, row_bytes)
        self.replay = Replay(example, capacity, config.alpha if prioritised else None)
        self.sampler = self._make_sampler()
        self._row_bytes = row_bytes
        self._steps_stored, self._rows_earned = 0, 0.0

    def _example(self) -> Columns:
        return self.transform.example()

    def _make_sampler(self) -> StepSampler:
        replay, history, burn_in = self.replay, self.transform.history, self.settings.burn_in_len
        if "state_in" not in replay.columns:
            if burn_in not in (0, self.settings.defaults.get("burn_in_len")):
                logger.warning("burn_in_len has no effect on a network without memory.")
            if not self.settings.always_uses_sequences:
                return StepSampler(replay, history)
            burn_in = 0
        length, envs = self.settings.network.max_seq_len, self.spec.num_envs
        if replay.capacity < (needed := envs * (burn_in + length + 1)):
            raise ConfigError(
                f"The replay of policy {self._key!r} has room for {replay.capacity:,} entries, and "
                f"a sequence from each of {envs} envs takes {needed:,}: burn_in_len ({burn_in}), "
                f"model_config.max_seq_len ({length}) and one more. Lower those, or raise "
                "replay_buffer_config.capacity or max_bytes."
            )
        return SequenceSampler(replay, history, length, burn_in)

    def suits(self, settings: Any) -> bool:
        """Whether `max_seq_len`, for which its sampler was made, stays the same."""
        return bool(settings.network.max_seq_len == self.settings.network.max_seq_len)

    @property
    def steps_per_iteration(self) -> int:
        """Zero, since a replay learner updates all along."""
        return 0

    def steps_wanted(self) -> int:
        """The env steps for one update, or a fragment of the given length."""
        settings, envs = self.settings, self.spec.num_envs
        if settings.rollout_fragment_length != "auto":
            return int(settings.rollout_fragment_length) * envs
        each = math.ceil(settings.train_batch_size / (settings.training_intensity or math.inf))
        return max(1, int(each), _REMOTE_FRAGMENT * envs if settings.num_env_runners else 0)

    def store(self, fragments: Sequence[Fragment]) -> None:
        """Add the fragments' rows. The pipeline runs now, so that it sees each reward once and in
        order. The columns that it adds, and any `infos`, are kept too."""
        for table in self.tables_in(fragments):
            recorded = table.columns
            if len(self.pipeline):
                context = LearnerContext(table, self.settings, self._key, log=self.log)
                table.columns = self.pipeline.before_replay(recorded, context)
            if "infos" in recorded or len(self.pipeline) or self._has_extras():
                self._keep_extras(recorded, table.columns)
            table.columns = self._to_store(recorded, table)
            self.replay.add(table)

    def _to_store(self, recorded: Columns, table: Table) -> Columns:
        return table.columns

    def _has_extras(self) -> bool:
        return len(self.replay.columns) > len(self.replay.usual_columns)

    def _keep_extras(self, recorded: Columns, columns: Columns) -> None:
        if "loss_mask" in columns:
            raise ConfigError("Replay keeps every row: a loss_mask is for on-policy learners.")
        before, after = (leaves(part.get("next_obs", ())) for part in (recorded, columns))
        if "next_obs" in recorded and not all(map(_same, before, after)):
            raise ConfigError(
                "A learner connector changes `next_obs`, which replay takes from the next row. "
                "Change observations in env_to_module, or add a column under another name."
            )
        added = sorted(columns.keys() - (recorded.keys() - {"infos"}))
        if not (new := self.replay.keep_extras({name: columns[name] for name in added})):
            return
        prioritised = self.replay.priorities is not None
        self._row_bytes = Replay.bytes_per_row(take(self.replay.columns, slice(1)), prioritised)
        self.spec.memory.reserve(self._key, self.replay.capacity, self._row_bytes)
        if len(self.replay):
            logger.warning(
                "The replay of policy %r holds %d entries from before it kept %s, and the loss "
                "gets zeros for those. To start it afresh, restore with replay=False.",
                self._key,
                len(self.replay),
                new,
            )

    def earn(self, env_steps: int) -> tuple[int, int]:
        """Count new env steps. Returns those past the warm-up, and the updates that are due."""
        settings = self.settings
        self._steps_stored += env_steps
        warm_up = settings.num_steps_sampled_before_learning_starts
        steps = min(env_steps, self._steps_stored - warm_up)
        if steps <= 0:
            return 0, 0
        intensity = settings.training_intensity
        self._rows_earned += steps * intensity if intensity else settings.train_batch_size
        updates, self._rows_earned = divmod(self._rows_earned, settings.train_batch_size)
        return steps, int(updates)

    def sample(self, generator: np.random.Generator) -> Transitions | None:
        """The entries of one update, or None while no entry is complete."""
        settings = self.settings
        sampled = self.sampler.sample(
            generator,
            settings.train_batch_size,
            settings.n_step,
            settings.gamma,
            beta=settings.replay_buffer_config.beta,
            transform_rewards=self.pipeline.at_sampling,
        )
        if sampled is None and len(self.replay) == self.replay.capacity:
            raise ConfigError(
                f"The replay of {list(self.spec.policies)} has room for {len(self.replay)} "
                "entries, too few to hold one whole step of every env and agent. Raise "
                "replay_buffer_config.capacity or max_bytes."
            )
        return sampled

    def batch_of(self, sampled: Transitions) -> Columns:
        """The batch of some entries, with the columns that connectors have added."""
        batch, columns = self.transform(self.replay, sampled), self.replay.columns
        for name in columns.keys() - self.replay.usual_columns:
            if name in batch:
                raise ConfigError(
                    f"A learner connector adds {name!r}, which the batch has already."
                )
            batch[name] = take(columns[name], sampled.rows)
        return batch

    def rewards_of(self, sampled: Transitions) -> Array:
        """The rewards of the entries' own steps, as the loss would get them."""
        rewards = self._own_rewards(sampled)
        return rewards if self.pipeline.at_sampling is None else self.pipeline.at_sampling(rewards)

    def _own_rewards(self, sampled: Transitions) -> Array:
        rewards: Array = self.replay.columns["rewards"][sampled.rows]
        return rewards

    def report(self) -> dict[str, Any]:
        """The replay's size."""
        sizes = {"replay_size": len(self.replay), "replay_capacity": self.replay.capacity}
        return {**sizes, "replay_bytes": self.replay.capacity * self._row_bytes}

    def get_state(self) -> State:
        """The rows that `training_intensity` has called for and no update has used yet."""
        return {"rows_earned": self._rows_earned}

    def replay_state(self) -> State:
        """The replay. `unscaled` says that its rewards are as `before_replay` leaves them."""
        state = {"steps_stored": self._steps_stored, "unscaled": True}
        state["has_goals"] = ACHIEVED in self.replay.columns
        return {"replay": state | self.replay.get_state()}

    def set_state(self, state: State) -> None:
        """Restore the state. If it has no replay, the warm-up is repeated to fill one."""
        self._rows_earned = state["rows_earned"]
        saved = state.get("replay")
        if saved and saved.get("has_goals", False) != (ACHIEVED in self.replay.columns):
            saved = None
            logger.warning(
                "The replay of policy %r starts afresh: hindsight keeps other columns than the "
                "other types do.",
                self._key,
            )
        if saved:
            self._steps_stored = saved["steps_stored"]
            # Older checkpoints hold rewards that ScaleRewards scaled as they were stored.
            self.replay.set_state(saved, 1.0 if "unscaled" in saved else self.pipeline.reward_scale)
        else:
            self._steps_stored = 0
            self.replay.clear()
