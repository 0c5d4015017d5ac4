"""What passes between the main process and a runner: updates go out, fragments come back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rondo.experience.table import Table
from rondo.maths.trees import Columns
from rondo.reporting.custom_metrics import LoggedValues
from rondo.reporting.metrics import EpisodeSummary, RunningEpisodes

_NONE_RUNNING = RunningEpisodes()


@dataclass(slots=True)
class Fragment:
    """What one runner collected in one call: a table for each policy, and the episodes' scores."""

    env_steps: int
    tables: dict[str, Table]
    episodes: Sequence[EpisodeSummary]
    logged: LoggedValues
    runner: int = 0
    next_episode: int = 0
    # By policy, what a postprocessor sends in place of its table.
    runner_outputs: dict[str, Any] = field(default_factory=dict)
    deltas: dict[str, Any] = field(default_factory=dict)  # Of connectors' statistics, by policy.
    timers: dict[str, float] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)  # The policies that were given action masks.
    running: RunningEpisodes = _NONE_RUNNING  # As they were when it was cut.
    path: str = "python"  # How it was sampled: also "compiled", "batched", "vector" or "external".
    has_time_limit: bool = False  # Whether the envs declare one.
    notice: str | None = None  # What the main process should tell the user.
    # For the diagnostics: the rewards, actions and a few observations of tables that are not sent.
    excerpts: dict[str, Columns] = field(default_factory=dict)


class Update(NamedTuple):
    """A new version of one policy's weights and statistics."""

    policy_id: str
    version: int
    snapshot: Any
