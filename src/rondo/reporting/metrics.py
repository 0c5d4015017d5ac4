"""From finished episodes and logged values to the `env_runners` part of a result."""

import math
import sys
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

from rondo.errors import ConfigError, logger, suggest

Result = dict[str, Any]

_REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "sum": math.fsum,
    "min": min,
    "max": max,
}
_BUILT_IN = (
    *("num_episodes", "num_episodes_lifetime", "num_env_steps_sampled"),
    "num_env_steps_sampled_lifetime",
    *("episode_return_mean", "episode_return_min", "episode_return_max", "episode_len_mean"),
    *("module_episode_returns_mean", "agent_episode_returns_mean"),
    *("episode_returns", "episode_lengths", "module_episode_returns"),
    *("num_episodes_running", "running_episode_return_mean", "running_episode_len_mean"),
    "sampling_path",
)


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
        """Append episodes, from an array of each. `finished_at` counts from before `began_at`."""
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


class Series(NamedTuple):
    """The values logged under one key, and how they are reduced to a figure."""

    reduce: str
    window: int | None
    values: list[float]


LoggedValues = dict[tuple[str, ...], Series]


class MetricsLogger:
    """The collector of the custom metrics that callbacks report."""

    def __init__(self) -> None:
        self._series: LoggedValues = {}

    def log_value(
        self,
        key: str | tuple[str, ...],
        value: Any,
        *,
        reduce: str = "mean",
        window: int | None = None,
        clear_on_reduce: bool | None = None,
    ) -> None:
        """Have `key` appear under `env_runners`, nested if it is a tuple. It shows the mean (or
        sum, min or max) of the iteration's values from all runners, or of the last `window`.
        `clear_on_reduce` is RLlib's, and must agree with that.

        A value that is NaN or infinite is left out, with a warning. A key that has had no other
        shows None.
        """
        path = tuple(map(str, key)) if isinstance(key, tuple) else (str(key),)
        if path not in self._series:
            if not path or path[0] in _BUILT_IN:
                raise ConfigError(f"log_value({key!r}): Rondo reports that key. Choose another.")
            if reduce not in _REDUCERS:
                raise ConfigError(f"Unknown reduce={reduce!r}. {suggest(reduce, _REDUCERS)}")
            if window is not None and (not isinstance(window, int) or window < 1):
                raise ConfigError(f"log_value({key!r}): window is at least 1, not {window!r}.")
            if clear_on_reduce not in (None, window is None):
                raise ConfigError(
                    f"log_value({key!r}): values last one iteration, or with a window until newer "
                    "ones push them out. Remove clear_on_reduce, and choose by window."
                )
            self._series[path] = Series(reduce, window, [])
        try:
            value = value.item() if hasattr(value, "item") else value
            is_finite = abs(value) <= sys.float_info.max and math.isfinite(value)
        except (TypeError, ValueError, RuntimeError):
            raise ConfigError(f"log_value({key!r}) takes one number, not {value!r}.") from None
        if is_finite:
            self._series[path].values.append(float(value))
        else:
            _warn_of_gap(path)

    def take(self) -> LoggedValues:
        """The values logged since the last call."""
        series, self._series = self._series, {}
        return series


@cache  # Once for each key.
def _warn_of_gap(path: tuple[str, ...]) -> None:
    logger.warning(
        "log_value(%r) was given NaN or infinity. Such values are left out.", "/".join(path)
    )


class EpisodeMetrics:
    """The latest episodes and logged values of all runners."""

    def __init__(self, window: int) -> None:
        self.episodes: deque[EpisodeSummary] = deque(maxlen=window)
        self._lifetime = self._reported = 0
        self._series: LoggedValues = {}
        self._outdated: set[tuple[str, ...]] = set()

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
        for batch in logged:
            for path, series in batch.items():
                if not series.values and path in self._series:
                    continue  # It had no finite values, which is as if it had none.
                if path in self._series and path not in self._outdated:
                    series.values[:0] = self._series[path].values
                self._outdated.discard(path)
                self._series[path] = series

    def report(self) -> Result:
        """Sum up, and begin the next iteration. A key with no new values keeps its last figure."""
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
        self.with_logged(result)
        if successes := [e.success for e in self.episodes if e.success is not None]:
            result.setdefault("is_success", fmean(successes))  # A callback may log its own.
        return result

    def with_logged(self, result: Result) -> Result:
        """Add each logged key's figure to `result`, and return it."""
        for path, (reduce, window, values) in self._series.items():
            if not values:
                _nest(result, path, None)
                continue
            if window is None:
                values[:] = [
                    0.0 if reduce == "sum" and path in self._outdated else _REDUCERS[reduce](values)
                ]
                self._outdated.add(path)
            else:
                del values[:-window]
            _nest(result, path, _REDUCERS[reduce](values))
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
            "series": [
                [list(path), reduce, window, list(values)]
                for path, (reduce, window, values) in self._series.items()
            ],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `get_state` gave."""
        self.episodes.clear()
        self.episodes.extend(EpisodeSummary(0, *episode) for episode in state["episodes"])
        self._lifetime = self._reported = state["lifetime"]
        self._series = {
            tuple(path): Series(reduce, window, list(values))
            for path, reduce, window, values in state["series"]
        }
        self._outdated = {path for path, series in self._series.items() if series.window is None}


def _means(episodes: Iterable[Mapping[Any, float]]) -> dict[str, float]:
    returns: dict[Hashable, list[float]] = {}
    for episode in episodes:
        for key, value in episode.items():
            returns.setdefault(str(key), []).append(value)
    return {str(key): fmean(values) for key, values in returns.items()}


def _nest(result: Result, path: tuple[str, ...], value: float | None) -> None:
    for key in path[:-1]:
        result = result.setdefault(key, {})
        if not isinstance(result, dict):
            break
    if not isinstance(result, dict) or path[-1] in result:
        raise ConfigError(f"log_value({path!r}): the result has that key already.")
    result[path[-1]] = value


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
