"""The values that callbacks log, and how those of all runners become entries of a result."""

import copy
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

from rondo.errors import ConfigError, logger, suggest

Key = str | tuple[str, ...]
_AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "sum": math.fsum,
    "min": min,
    "max": max,
}
_RUNNING = "ema", "lifetime_sum"  # One number stands for all of their earlier values.
_ITEMS = "item", "item_series"  # Their values may be anything, and are not saved.
_REDUCTIONS = *_AGGREGATES, *_RUNNING, *_ITEMS
_EMA_COEFF = 0.01
BUILT_IN_KEYS = (
    *("num_episodes", "num_episodes_lifetime"),
    *("num_env_steps_sampled", "num_env_steps_sampled_lifetime"),
    *("episode_return_mean", "episode_return_min", "episode_return_max", "episode_len_mean"),
    *("module_episode_returns_mean", "agent_episode_returns_mean"),
    *("episode_returns", "episode_lengths", "module_episode_returns"),
    *("num_episodes_running", "running_episode_return_mean", "running_episode_len_mean"),
    "sampling_path",
)


@dataclass
class Series:
    """The values logged under one key, and how they are reduced."""

    reduce: str
    window: int | None
    values: list[Any] = field(default_factory=list)
    ema_coeff: float = _EMA_COEFF

    def condense(self) -> None:
        """Drop the values that no later result will need."""
        if self.reduce == "ema":
            for value in self.values[1:]:
                self.values[0] += self.ema_coeff * (value - self.values[0])
            del self.values[1:]
        elif self.reduce == "lifetime_sum" and self.values:
            self.values = [math.fsum(self.values)]
        elif self.reduce == "item":
            del self.values[:-1]
        elif self.window:
            del self.values[: -self.window]


LoggedValues = dict[tuple[str, ...], Series]


def _path(key: Any) -> tuple[str, ...]:
    return tuple(map(str, key)) if isinstance(key, tuple) else (str(key),)


class MetricsLogger:
    """The collector of the custom metrics that callbacks report."""

    def __init__(self) -> None:
        self._series: LoggedValues = {}

    def log_value(
        self,
        key: Key,
        value: Any,
        *,
        reduce: str | None = "mean",
        window: int | None = None,
        ema_coeff: float | None = None,
        clear_on_reduce: bool | None = None,
    ) -> None:
        """Have a value appear in the result. One that is NaN or infinite is left out of a figure.

        Args:
            key: its name, nested if it is a tuple.
            value: a number. An item may be anything, such as text or an image.
            reduce: "mean", "sum", "min" or "max" of the iteration's values from all runners; "ema",
                their moving average; "lifetime_sum"; "item", the iteration's last value; or
                "item_series" or None, a list of them.
            window: use the last so many values, in place of the iteration's.
            ema_coeff: the weight of each new value in a moving average, which it implies.
            clear_on_reduce: RLlib's argument, which must agree with the others.

        Raises:
            ConfigError: the key is taken, or the value or the options do not suit the reduction.
        """
        if (path := _path(key)) not in self._series:
            if not path or path[0] in BUILT_IN_KEYS:
                raise ConfigError(f"log_value({key!r}): Rondo reports that key. Choose another.")
            self._series[path] = _new_series(key, reduce, window, ema_coeff, clear_on_reduce)
        if (series := self._series[path]).reduce in _ITEMS:
            value = value.detach().cpu().numpy() if hasattr(value, "detach") else value
            is_scalar = getattr(value, "shape", None) == ()
            series.values.append(value.item() if is_scalar else copy.deepcopy(value))
            series.condense()
            return
        try:
            value = value.item() if hasattr(value, "item") else value
            is_finite = abs(value) <= sys.float_info.max and math.isfinite(value)
        except (TypeError, ValueError, RuntimeError):
            raise ConfigError(
                f"log_value({key!r}) takes one number, not {value!r}. For anything else, give "
                "reduce='item'; for a dict of numbers, call log_dict."
            ) from None
        if is_finite:
            series.values.append(float(value))
        else:
            _warn_of_non_finite(path)

    def log_dict(self, values: Mapping[Any, Any], *, key: Key = (), **options: Any) -> None:
        """`log_value` with the same `options` for each entry of a nested dict, under `key`."""
        if not isinstance(values, Mapping):
            raise ConfigError(f"log_dict takes a dict, not {values!r}.")
        for name, value in values.items():
            path = *_path(key), *_path(name)
            if isinstance(value, Mapping):
                self.log_dict(value, key=path, **options)
            else:
                self.log_value(path, value, **options)

    def take(self) -> LoggedValues:
        """The values logged since the last call."""
        series, self._series = self._series, {}
        return series


def _new_series(
    key: Key, reduce: str | None, window: int | None, ema_coeff: float | None, clears: bool | None
) -> Series:
    name = f"log_value({key!r})"
    reduce = "item_series" if reduce is None else reduce
    reduce = "ema" if reduce == "mean" and ema_coeff is not None else reduce
    if reduce not in _REDUCTIONS:
        raise ConfigError(f"Unknown reduce={reduce!r}. {suggest(reduce, _REDUCTIONS)}")
    if window is not None and (not isinstance(window, int) or window < 1):
        raise ConfigError(f"{name}: window is an int of at least 1, not {window!r}.")
    if window is not None and reduce in (*_RUNNING, "item"):
        raise ConfigError(f"{name}: reduce={reduce!r} has no window. Leave one of them out.")
    if ema_coeff is not None and not (reduce == "ema" and 0 < ema_coeff <= 1):
        raise ConfigError(f"{name}: ema_coeff is above 0 and at most 1, and needs reduce='ema'.")
    if clears not in (None, window is None and reduce not in _RUNNING):
        raise ConfigError(
            f"{name}: values last one iteration, or with a window until newer ones push them out. "
            "Remove clear_on_reduce, and choose by window, or give reduce='lifetime_sum'."
        )
    return Series(reduce, window, ema_coeff=ema_coeff or _EMA_COEFF)


@cache  # Once for each key.
def _warn_of_non_finite(path: tuple[str, ...]) -> None:
    logger.warning(
        "log_value(%r) was given NaN or infinity. Such values are left out.", "/".join(path)
    )


class LoggedMetrics:
    """The logged values of all runners, from one result to the next."""

    def __init__(self) -> None:
        self._series: LoggedValues = {}
        # The keys that hold only the last result's aggregate, which new values replace.
        self._carried_over: set[tuple[str, ...]] = set()

    def add(self, logged: Iterable[LoggedValues]) -> None:
        """Merge the values that each logger's `take` returned."""
        for batch in logged:
            for path, series in batch.items():
                if not series.values and path in self._series:
                    continue  # It had no finite values, which is as if it had none.
                earlier = self._series.get(path)
                if earlier and earlier.reduce == series.reduce and path not in self._carried_over:
                    series.values[:0] = earlier.values
                self._carried_over.discard(path)
                series.condense()
                self._series[path] = series

    def add_to(self, result: dict[str, Any]) -> None:
        """Put each key's reduced value into `result`, and begin the next iteration.

        A key with no new values keeps its value. The exceptions have no window: a sum becomes 0,
        and an item is in one result only.
        """
        for path, series in list(self._series.items()):
            values, reduce = series.values, series.reduce
            if reduce in _ITEMS:
                _nest(result, path, values[-1] if reduce == "item" else list(values))
                if series.window is None:
                    del self._series[path]
            elif not values or reduce in _RUNNING:
                _nest(result, path, values[0] if values else None)
            else:
                is_zero = reduce == "sum" and path in self._carried_over
                aggregate = 0.0 if is_zero else _AGGREGATES[reduce](values)
                _nest(result, path, aggregate)
                if series.window is None:
                    series.values = [aggregate]
                    self._carried_over.add(path)

    def get_state(self) -> list[Any]:
        """The numbers, as JSON values."""
        numeric = ((path, one) for path, one in self._series.items() if one.reduce not in _ITEMS)
        return [[list(path), one.reduce, one.window, list(one.values)] for path, one in numeric]

    def set_state(self, state: list[Any]) -> None:
        """Restore the state that `get_state` returned."""
        self._series = {
            tuple(path): Series(reduce, window, list(values))
            for path, reduce, window, values in state
        }
        self._carried_over = {
            path
            for path, series in self._series.items()
            if series.window is None and series.reduce in _AGGREGATES
        }


def _nest(result: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        result = result.setdefault(key, {})
        if not isinstance(result, dict):
            break
    if not isinstance(result, dict) or path[-1] in result:
        raise ConfigError(f"log_value({path!r}): the result has that key already.")
    result[path[-1]] = value
