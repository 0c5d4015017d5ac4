"""Metrics that stay on a learner's device until they are needed."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from rondo.errors import ConfigError

Number: TypeAlias = Any  # A float; or on a GPU, where reading one waits, a tensor with no axes.


def as_number(value: Any) -> Number:
    """A metric as a `Number`."""
    if not isinstance(value, Tensor):
        return float(value)
    return value.item() if value.device.type == "cpu" else value.detach().float().reshape(())


def read(numbers: Mapping[str, Number]) -> dict[str, float]:
    """The numbers as floats, fetched from their device in one transfer."""
    remote = {name: value for name, value in numbers.items() if isinstance(value, Tensor)}
    values = torch.stack(list(remote.values())).cpu().tolist() if remote else []
    return {**numbers, **dict(zip(remote, values, strict=True))}


class Means:
    """Running means of named numbers."""

    def __init__(self) -> None:
        self._totals: dict[str, Number] = {}
        self._weights: dict[str, float] = {}

    def add(self, values: Mapping[str, Any], weight: float = 1) -> None:
        """Count each value toward the mean of its name."""
        for name, value in values.items():
            try:
                self._totals[name] = self._totals.get(name, 0.0) + weight * as_number(value)
            except (TypeError, ValueError, RuntimeError):
                raise ConfigError(
                    f"A loss's metric {name!r} must be one number. Take its mean."
                ) from None
            self._weights[name] = self._weights.get(name, 0.0) + weight

    def take(self) -> dict[str, Number]:
        """The means since the last call."""
        means = {name: total / self._weights[name] for name, total in self._totals.items()}
        self._totals, self._weights = {}, {}
        return means
