"""What replay learners share: store experience, and spend the updates that it earns."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator

from rondo.algorithms.devices import CPU
from rondo.algorithms.learner import Assignment, Learner
from rondo.config.fields import Count, Fraction, NonNegative, Positive, Size, setting
from rondo.config.settings import Declared, Settings
from rondo.connectors.base import LearnerContext
from rondo.errors import ConfigError, logger
from rondo.experience.replay import Replay, Transitions
from rondo.maths.trees import Array, Columns, State
from rondo.networks.flat import FlatModule
from rondo.sampling.messages import Fragment

_DEFAULT_CAPACITY = 1_000_000
_REMOTE_FRAGMENT = 16  # Steps of each env that make a message to a runner process worth sending.


def _replay_type(value: Any) -> Any:
    """Also takes RLlib's class names, such as PrioritizedEpisodeReplayBuffer."""
    name = str(value).lower()
    if name.endswith("replaybuffer") or name == "prioritised":
        return "prioritized" if "prioriti" in name else "uniform"
    return value


class ReplaySettings(Declared):
    """The keys of `replay_buffer_config`."""

    type: Annotated[Literal["uniform", "prioritized"], BeforeValidator(_replay_type)] = setting(
        "uniform", "replay", "How entries are drawn."
    )
    capacity: Size | None = setting(
        None, "replay", "Entries kept; null for a million, or as many as fit in max_bytes."
    )
    max_bytes: Size = setting(2**30, "replay", "The budget that a null capacity shrinks to.")
    alpha: NonNegative = setting(0.6, "replay", "How strongly errors count, if prioritized.")
    beta: Fraction = setting(0.4, "replay", "How fully weights undo the bias, if prioritized.")


class ReplayLearnerSettings(Settings):
    replay_buffer_config: ReplaySettings = setting(ReplaySettings(), "training", "The replay.")
    training_intensity: Positive | None = setting(
        16.0, "training", "Rows learnt from for each env step; null for one update a fragment."
    )
    num_steps_sampled_before_learning_starts: Count = setting(
        1000, "training", "Env steps that fill the replay before the first update."
    )
    n_step: Size = setting(1, "training", "Rewards summed before a target bootstraps.")
    target_network_update_freq: Count = setting(
        0, "training", "Env steps between target updates; 0 for after every gradient step."
    )
    tau: Fraction = setting(0.005, "training", "How far an update moves the targets; 1 copies.")

    def check(self) -> None:
        super().check()
        for name, default in ("vf_share_layers", False), ("initial_std", 1):
            if getattr(self.network, name) != default:
                logger.warning("model_config.%s has an effect only on on-policy algorithms.", name)
        replay = self.replay_buffer_config
        for name in ("alpha", "beta") if replay.type == "uniform" else ():
            if getattr(replay, name) != ReplaySettings.model_fields[name].default:
                logger.warning(
                    "replay_buffer_config.%s has an effect only with type 'prioritized'.", name
                )
        if self.network.is_recurrent:
            raise ConfigError(
                "Recurrent networks (use_lstm, use_gru) need an on-policy algorithm such as PPO. "
                "With replay, give it memory with .connectors(env_to_module=[FrameStacking(4)])."
            )


OwnSettings = TypeVar("OwnSettings", bound=ReplayLearnerSettings)
Module = TypeVar("Module", bound=FlatModule)


class ReplayLearner(Learner[OwnSettings]):
    """`train_batch_size` is the rows of one update."""

    replay: Replay
    history = 0  # Earlier entries that connectors need in order to run again.

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._targets: list[tuple[FlatModule, FlatModule]] = []
        self._steps_stored = 0
        self._rows_earned = 0.0
        self._steps_since_targets = 0
        self._num_target_updates = 0

    def target_of(self, module: Module) -> Module:
        """A copy of `module` that will trail it."""
        target = copy.deepcopy(module).requires_grad_(False)
        self._targets.append((module, target))
        return target

    def modules(self) -> list[FlatModule]:
        return [*super().modules(), *(target for _, target in self._targets)]

    def make_replay(self, example: Columns) -> Replay:
        own = self.settings.replay_buffer_config
        prioritised = own.type == "prioritized"
        row_bytes = Replay.bytes_per_row(example, prioritised)
        capacity = own.capacity or max(1, min(_DEFAULT_CAPACITY, own.max_bytes // row_bytes))
        self._replay_bytes = capacity * row_bytes
        self.assignment.memory.reserve(self.key, capacity, row_bytes)
        return Replay(example, capacity, own.alpha if prioritised else None)

    @property
    def steps_per_iteration(self) -> int:
        return 0

    @property
    def rows_per_update(self) -> int:
        return self.settings.train_batch_size

    def steps_wanted(self) -> int:
        own, envs = self.settings, self.assignment.num_envs
        if own.rollout_fragment_length != "auto":
            return own.rollout_fragment_length * envs
        each_update = math.ceil(own.train_batch_size / (own.training_intensity or math.inf))
        return max(1, each_update, _REMOTE_FRAGMENT * envs if own.num_env_runners else 0)

    def learn(self, env_steps: int, fragments: Sequence[Fragment]) -> int:
        own = self.settings
        for table in self.tables_in(fragments):
            if len(self.pipeline):  # On the way in, so that each reward is seen once and in order.
                table.columns = self.pipeline(table.columns, LearnerContext(table, own, self.key))
                if "loss_mask" in table.columns:
                    raise ConfigError(
                        "Replay keeps every row: a loss_mask is for on-policy learners."
                    )
            self.replay.add(table)
        self._steps_stored += env_steps
        earning = min(env_steps, self._steps_stored - own.num_steps_sampled_before_learning_starts)
        if earning <= 0:
            return 0
        intensity = own.training_intensity
        self._rows_earned += earning * intensity if intensity else own.train_batch_size
        self._steps_since_targets += earning
        updates, self._rows_earned = divmod(self._rows_earned, own.train_batch_size)
        before = self.num_updates
        if updates and self.device == CPU:  # Which spares the most frequent call a context.
            self._take_updates(int(updates))
        elif updates:
            with self.on_device():
                self._take_updates(int(updates))
        return (self.num_updates - before) * own.train_batch_size

    def _take_updates(self, count: int) -> None:
        for _ in range(count):
            if (transitions := self._sample()) is None:
                if len(self.replay) == self.replay.capacity:
                    raise ConfigError(
                        f"The replay of {list(self.policies)} has room for {len(self.replay)} "
                        "entries, too few to hold one whole step of every env and agent. Raise "
                        "replay_buffer_config.capacity or max_bytes."
                    )
                break
            errors = self.update(transitions)
            if self.replay.priorities is not None:
                if errors is None:
                    raise ConfigError(
                        "Prioritized replay needs `td_error` among the loss's metrics."
                    )
                self.replay.priorities.update(transitions.rows, errors)
            if self.targets_are_due():
                self._move_targets()
            for policy in self.policies.values():
                policy.version += 1

    def _sample(self) -> Transitions | None:
        own = self.settings
        return self.replay.sample(
            self.generator,
            own.train_batch_size,
            own.n_step,
            own.gamma,
            beta=own.replay_buffer_config.beta,
            history=self.history,
        )

    @abstractmethod
    def update(self, transitions: Transitions) -> Array | None:
        """Take one gradient step, and return each row's error, which becomes its priority."""

    def targets_are_due(self) -> bool:
        return self._steps_since_targets >= self.settings.target_network_update_freq

    def _move_targets(self) -> None:
        tau = self.settings.tau
        for module, target in self._targets:
            for online, trailing in zip(module.tensors(), target.tensors(), strict=True):
                if tau == 1 or not online.is_floating_point():
                    trailing.copy_(online)
                else:
                    trailing.lerp_(online, tau)
        self._steps_since_targets %= max(1, self.settings.target_network_update_freq)
        self._num_target_updates += 1

    def weights_replaced(self, policy_id: str) -> None:
        for module, target in self._targets:
            if module is self.policies[policy_id].network:
                target.load_arrays(module.arrays())

    def in_force(self) -> dict[str, Any]:
        return {
            **super().in_force(),
            "num_target_updates": self._num_target_updates,
            "replay_size": len(self.replay),
            "replay_capacity": self.replay.capacity,
            "replay_bytes": self._replay_bytes,
        }

    def get_state(self) -> State:
        return {
            **super().get_state(),
            "targets": [target.get_state() for _, target in self._targets],
            "rows_earned": self._rows_earned,
            "steps_since_targets": self._steps_since_targets,
            "num_target_updates": self._num_target_updates,
        }

    def bulk_state(self) -> State:
        return {"replay": {"steps_stored": self._steps_stored, **self.replay.get_state()}}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        for (_, target), saved in zip(self._targets, state["targets"], strict=True):
            target.set_state(saved)
        self._rows_earned = state["rows_earned"]
        self._steps_since_targets = state["steps_since_targets"]
        self._num_target_updates = state["num_target_updates"]
        if saved := state.get("replay"):
            self._steps_stored = saved["steps_stored"]
            self.replay.set_state(saved)
        else:
            self._steps_stored = 0  # So the replay fills again before learning goes on.
            self.replay.clear()
