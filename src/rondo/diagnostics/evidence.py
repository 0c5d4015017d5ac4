"""What the diagnostics know of one policy: this iteration's rows and metrics, and its history."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

from rondo.connectors.flatten import FlattenObservations, SinglePrecision
from rondo.connectors.history import FrameStacking
from rondo.envs.spaces import is_image, space_tree
from rondo.learning.learner import Learner
from rondo.maths.trees import Array, Columns, concatenate, leaves, map_tree, take
from rondo.policy.neural import NeuralPolicy
from rondo.reporting.metrics import EpisodeSummary, Result

_OBS_ROWS = 128  # Enough observations to tell their scale.
_MAX_VALUES = 2**14  # About the most numbers that are read from one Box.
_FIRST_EPISODES = 10
_SCALE_PRESERVING = FlattenObservations, SinglePrecision, FrameStacking


class History(BaseModel):
    """What a run remembers of one policy for its diagnostics. It is saved with the run."""

    decisions: int = 0
    largest_reward: float = 0.0  # By absolute value.
    longest_mean_episode: float = 0.0
    first_entropy: float | None = None
    first_episodes: int = 0  # How many episodes the next two describe.
    first_return: float = 0.0
    first_return_error: float = 0.0  # The standard error of that mean.
    explained_variance: float = 0.0  # A moving average over the checks.
    critic_has_explained: bool = False
    kl_spike: tuple[float, int] | None = None  # The latest KL past the limit, and its env step.
    streaks: dict[str, int] = {}  # By code, the checks in a row that have found it.
    messages: dict[str, str] = {}  # By code, what the latest check found.


class Rows:
    """The rows that runners deliver to one learner in one iteration. It copies nothing, and holds
    the observations of only the first few tables."""

    def __init__(self) -> None:
        self.parts: list[tuple[Array, Any, Array | None]] = []  # Rewards, actions, policy indices.
        self.first: list[Columns] = []
        self._wanted = _OBS_ROWS

    def add(self, columns: Columns) -> None:
        """Take the columns of a table."""
        self.parts.append((columns["rewards"], columns["actions"], columns.get("driver")))
        if self._wanted > 0:
            self._wanted -= len(columns["rewards"])
            self.first.append(dict(columns))


@dataclass
class Evidence:
    """One policy at the end of an iteration, as the checks read it."""

    learner: Learner[Any]
    policy_id: str
    history: History
    rows: Rows
    result: Result
    is_offline: bool

    def __post_init__(self) -> None:
        self.policy: NeuralPolicy = self.learner.policies[self.policy_id]
        self.settings = self.learner.settings
        self.metrics: Mapping[str, Any] = self.result["learners"].get(self.policy_id, {})
        self.runners: Result = self.result["env_runners"]
        self.rewards = np.zeros(0)
        if self.rows.parts:
            self.rewards = np.concatenate([part[0] for part in self.rows.parts])
            if self.learner.data_spec.shared:
                self.rewards = self.rewards[self._is_driver([part[2] for part in self.rows.parts])]

    def remember(self, episodes: Iterable[EpisodeSummary]) -> None:
        """Bring the history up to date. `episodes` are the run's latest."""
        history = self.history
        if not len(self.rewards):
            return
        history.decisions += len(self.rewards)
        if (largest := float(abs(self.rewards).max())) > history.largest_reward:
            history.largest_reward = largest
        if history.first_entropy is None and (entropy := self.metrics.get("entropy")) is not None:
            # The first update may itself collapse the entropy, so use the sampling policy's.
            logp = self.rows.first[0].get("action_logp")
            history.first_entropy = entropy if logp is None else -float(logp.mean())
        if history.first_episodes < _FIRST_EPISODES:
            returns = [
                e.by_policy[self.policy_id] for e in episodes if self.policy_id in e.by_policy
            ]
            if len(returns) > max(1, history.first_episodes):
                history.first_episodes, history.first_return = len(returns), fmean(returns)
                history.first_return_error = stdev(returns) / len(returns) ** 0.5

    @property
    def has_stalled(self) -> bool:
        """Whether later episodes score no better than the first ones, beyond noise."""
        history, runners = self.history, self.runners
        is_zero_sum = runners["episode_return_min"] == runners["episode_return_max"] == 0
        if is_zero_sum and len(runners["agent_episode_returns_mean"]) > 1:
            return False  # Both sides may improve, and their returns do not show it.
        now = runners["module_episode_returns_mean"].get(self.policy_id)
        return (
            now is not None
            and 0 < 2 * history.first_episodes <= runners["num_episodes_lifetime"]
            and now <= history.first_return + 4 * history.first_return_error
        )

    def box_actions(self) -> Array:
        """The iteration's Box actions, with a column for each value, and bounds at -1 and 1."""
        actions = concatenate([part[1] for part in self.rows.parts])
        actions = self._own(actions, [part[2] for part in self.rows.parts])
        values: Array = actions[:, -self.policy.layout.num_values :]
        return values

    def inputs(self) -> Iterator[Array]:
        """A few rows of each Box of quantities that the network reads, with flat rows. There are
        none where a replay stores observations before connectors that may scale them."""
        pipeline, data_spec = self.policy.env_to_module, self.learner.data_spec
        split = 0 if data_spec.shared else data_spec.split
        split = len(pipeline) if split is None else split
        if not all(isinstance(connector, _SCALE_PRESERVING) for connector in pipeline[split:]):
            return
        first = self.rows.first
        rows = slice(None, None, max(1, len(leaves(first[0]["obs"])[0]) // _OBS_ROWS))
        obs = concatenate([take(columns["obs"], rows) for columns in first])
        obs = self._own(obs, [each["driver"][rows] for each in first if data_spec.shared])
        # Rondo scales images of bytes, and whole numbers may be ids to a user's network.
        reads_ints = self.settings.module is None and self.settings.encoder is None
        boxes = leaves(space_tree(pipeline.space_before(split)))
        for box, values in zip(boxes, leaves(obs), strict=True):
            is_box = isinstance(box, spaces.Box) and values.size
            if is_box and (box.dtype.kind == "f" or (reads_ints and not is_image(box))):
                yield values.reshape(len(values), -1)[: 1 + _MAX_VALUES // values[0].size]

    def _is_driver(self, drivers: list[Any]) -> Array:
        place = self.learner.data_spec.policy_ids.index(self.policy_id)
        is_driver: Array = np.concatenate(drivers) == place
        return is_driver

    def _own(self, column: Any, drivers: list[Any]) -> Any:
        """This policy's part of a column, where a row may hold a whole team."""
        data_spec = self.learner.data_spec
        if not data_spec.shared or data_spec.central is None:
            return column
        mapping, team = self.learner.spec.mapping, data_spec.central
        group = team.groups.index(mapping.env_spec.group_of[mapping.examples[self.policy_id]])
        is_own = self._is_driver(drivers)[:, team.space_groups[group]]
        return map_tree(lambda leaf: leaf[is_own], column[group])
