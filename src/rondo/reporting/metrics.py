"""From finished episodes and logged values to the `env_runners` part of a result."""

import math
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from rondo.reporting.custom_metrics import LoggedMetrics, LoggedValues

Result = dict[str, Any]


@dataclass(slots=True)
class EpisodeSummary:
    """A finished episode's length, and its returns by policy and by agent."""

    finished_at: int  # Vector steps into its fragment, which orders episodes across runners.
    length: int
    by_policy: dict[str, float]
    by_agent: Mapping[Any, float]
    success: float | None = None  # What its last infos said, if they did.


class EpisodeColumns(Sequence[EpisodeSummary]):
    """The finished episodes of one agent and one policy, in order. They are kept as arrays, and
    only those that are asked for become summaries."""

    def __init__(self, policy_id: str, agent_id: Hashable, began_at: int) -> None:
        self._policy_id, self._agent_id, self._began_at = policy_id, agent_id, began_at
        self._blocks: list[tuple[Any, ...]] = []
        self._count = 0

    def add(self, finished_at: Any, lengths: Any, returns: Any, successes: Any = None) -> None:
        """Append episodes, given as arrays. Summaries subtract `began_at` from `finished_at`."""
        if len(returns):
            block = finished_at, lengths, returns
            self._blocks.append(block if successes is None else (*block, successes))
            self._count += len(returns)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self[range(len(self))[index] :][0]
        start, stop, step = index.indices(self._count)
        rows, skipped = list[Any](), 0
        for block in self._blocks:
            if skipped + len(block[0]) > start:
                rows += zip(*(x[max(0, start - skipped) :].tolist() for x in block), strict=True)
            skipped += len(block[0])
        policy_id, agent_id = self._policy_id, self._agent_id
        return [
            EpisodeSummary(
                at - self._began_at, length, {policy_id: total}, {agent_id: total}, *rest
            )
            for at, length, total, *rest in rows[: max(0, stop - start) : step]
        ]

    def __iter__(self) -> Iterator[EpisodeSummary]:
        yield from self[:]


class RunningEpisodes(NamedTuple):
    """A runner's unfinished episodes: their number, and their summed returns and lengths so far."""

    number: int = 0
    returns: float = 0.0
    lengths: int = 0


def report_running(by_runner: Collection[RunningEpisodes]) -> Result:
    """The entries of a result that describe the unfinished episodes of all runners."""
    number = sum(each.number for each in by_runner)
    returns = math.fsum(each.returns for each in by_runner)
    lengths = sum(each.lengths for each in by_runner)
    return {
        "num_episodes_running": number,
        "running_episode_return_mean": returns / number if number else None,
        "running_episode_len_mean": lengths / number if number else None,
    }


class EpisodeMetrics:
    """The latest episodes and logged values of all runners."""

    def __init__(self, window: int) -> None:
        self.episodes: deque[EpisodeSummary] = deque(maxlen=window)
        self._lifetime = self._reported = 0
        self._logged = LoggedMetrics()

    def resize(self, window: int) -> None:
        """Change how many of the latest episodes the means cover."""
        self.episodes = deque(self.episodes, maxlen=window)

    def add(
        self, episodes: Sequence[Sequence[EpisodeSummary]], logged: Iterable[LoggedValues]
    ) -> None:
        """Take in each runner's finished episodes, which are in order, and its logged values."""
        window = self.episodes.maxlen or 0
        if latest := [episode for ended in episodes if ended for episode in ended[-window:]]:
            self.episodes.extend(sorted(latest, key=lambda episode: episode.finished_at))
        self._lifetime += sum(map(len, episodes))
        self._logged.add(logged)

    def report(self) -> Result:
        """The episode statistics and logged values for a result. It begins the next iteration."""
        returns = [sum(episode.by_policy.values()) for episode in self.episodes]
        result: Result = {
            "num_episodes": self._lifetime - self._reported,
            "num_episodes_lifetime": self._lifetime,
            "episode_return_mean": fmean(returns) if returns else None,
            "episode_return_min": min(returns, default=None),
            "episode_return_max": max(returns, default=None),
            "episode_len_mean": fmean(e.length for e in self.episodes) if returns else None,
            "module_episode_returns_mean": _means(e.by_policy for e in self.episodes),
            "agent_episode_returns_mean": _means(e.by_agent for e in self.episodes),
        }
        self._reported = self._lifetime
        self._logged.add_to(result)
        if successes := [e.success for e in self.episodes if e.success is not None]:
            result.setdefault("is_success", fmean(successes))  # A callback may log its own.
        return result

    def get_state(self) -> dict[str, Any]:
        """The episodes and values in the windows, as JSON values."""
        return {
            "episodes": [
                [e.length, dict(e.by_policy), {str(a): r for a, r in e.by_agent.items()}]
                + ([] if e.success is None else [e.success])
                for e in self.episodes
            ],
            "lifetime": self._lifetime,
            "series": self._logged.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore the state that `get_state` returned."""
        self.episodes.clear()
        self.episodes.extend(EpisodeSummary(0, *episode) for episode in state["episodes"])
        self._lifetime = self._reported = state["lifetime"]
        self._logged.set_state(state["series"])


def _means(episodes: Iterable[Mapping[Any, float]]) -> dict[str, float]:
    returns: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.items():
            returns.setdefault(str(key), []).append(value)
    return {key: fmean(values) for key, values in returns.items()}


def add_to(totals: dict[str, float], amounts: Mapping[str, float]) -> None:
    """Add amounts to running totals, by name."""
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0.0) + amount


def scalars(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every finite number in a result, under its path joined with slashes."""
    for key, value in result.items():
        if isinstance(value, Mapping):
            yield from scalars(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and math.isfinite(value):
            yield f"{prefix}{key}", value
