"""Refusing, when a run is built, replay that the machine could never hold."""

import math
import os
from contextlib import suppress
from pathlib import Path

from rondo.errors import ConfigError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def machine_memory() -> float:
    """Bytes of memory, or the container's limit if that is less."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


class MemoryBudget:
    """The bytes reserved by a run's replay buffers. Their memory is only allocated as they fill,
    so one that is too large would otherwise end the run hours later."""

    def __init__(self, reserved: dict[str, int] | None = None) -> None:
        self.reserved = reserved or {}

    def reserve(self, policy_id: str, capacity: int, row_bytes: int) -> None:
        """Count one replay, or raise a ConfigError if there is no room for it."""
        others = sum(size for owner, size in self.reserved.items() if owner != policy_id)
        needed, available = capacity * row_bytes, machine_memory() - others
        if needed > available:
            raise ConfigError(
                f"The replay of policy {policy_id!r} needs {needed / 1e9:,.1f} GB: a capacity of "
                f"{capacity:,} entries of {row_bytes:,} bytes. This machine has "
                f"{available / 1e9:,.1f} GB for it. Lower replay_buffer_config.capacity, or leave "
                "it unset and lower replay_buffer_config.max_bytes."
            )
        self.reserved[policy_id] = needed
