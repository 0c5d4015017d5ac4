"""The limits that end `Algorithm.fit`."""

from dataclasses import dataclass, fields
from typing import Any

from rondo.config.fields import checked, number, whole
from rondo.reporting.metrics import Result


@dataclass(frozen=True)
class StopCriteria:
    """The lifetime totals at which `fit` stops. It is false if none is given."""

    episode_return: float | None = None
    env_steps: int | None = None
    iterations: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in self._given().items():
            is_count = name in ("env_steps", "iterations")
            checked(name, limit, whole if is_count else number, None if "return" in name else 0)

    def _given(self) -> dict[str, float]:
        limits = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def __bool__(self) -> bool:
        return bool(self._given())

    def met(self, result: Result) -> str | None:
        """The name of the first limit that `result` meets."""
        reached = _reached(result)
        for name, limit in self._given().items():
            if reached[name] is not None and reached[name] >= limit:
                return name
        return None

    def fraction(self, result: Result) -> float | None:
        """How near the nearest limit is, from 0 to 1, where that can be told."""
        reached = _reached(result)
        shares = [
            (reached[name] or 0) / limit for name, limit in self._given().items() if limit > 0
        ]
        return min(1.0, max(0.0, *shares)) if shares else None

    def seconds_left(self, result: Result, earlier: Result) -> float | None:
        """The time until the nearest limit on steps, iterations or seconds, at the pace kept since
        an `earlier` result. It is None if there is no such limit, or no pace yet."""
        now, before = _reached(result), _reached(earlier)
        seconds = now["seconds"] - before["seconds"]
        estimates = [
            (limit - now[name]) * seconds / (now[name] - before[name])
            for name, limit in self._given().items()
            if name != "episode_return" and now[name] > before[name]
        ]
        return max(0.0, min(estimates)) if estimates else None


def _reached(result: Result) -> dict[str, Any]:
    return {
        "episode_return": result["env_runners"]["episode_return_mean"],
        "env_steps": result["num_env_steps_sampled_lifetime"],
        "iterations": result["training_iteration"],
        "seconds": result["time_total_s"],
    }
