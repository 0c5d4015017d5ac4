"""Joining or starting Ray, and reserving room on it."""

import os
import signal
import threading
from collections.abc import Sequence
from typing import Any

import psutil
import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rondo.errors import ConfigError, describe, logger
from rondo.workers.guard import Guard
from rondo.workers.pool import Request

_QUIET_WAIT = 3.0  # Seconds without room before the user is told.


class Connection:
    """One user's hold on Ray. If Rondo made the connection, it ends with the last hold."""

    _holds = 0
    _ours = _local = False
    _guard: Guard | None = None

    def __init__(self) -> None:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            before = _descendants()
            _connect(address)
            # Some of Ray's processes would outlive a killed main one by a minute.
            Connection._guard = Guard(_descendants() - before) if address == "local" else None
            Connection._ours, Connection._local = True, address == "local"
        Connection._holds += 1

    @property
    def is_local(self) -> bool:
        """Whether Rondo started this Ray for itself."""
        return Connection._local

    def release(self) -> None:
        Connection._holds -= 1
        if Connection._ours and not Connection._holds:
            Connection._ours = Connection._local = False
            ray.shutdown()
            if Connection._guard is not None:
                Connection._guard.stand_down()


def _descendants() -> set[int]:
    return {child.pid for child in psutil.Process().children(recursive=True)}


def _connect(address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    options: dict[str, Any] = {}
    if address == "local":
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        options = {"include_dashboard": False}
    try:
        ray.init(address, logging_level="WARNING", **options)
    except (ConnectionError, ValueError) as error:
        raise ConfigError(
            f"Cannot reach Ray at {address!r} ({describe(error)}). Start the cluster, or unset "
            "RAY_ADDRESS to have Rondo start a local Ray."
        ) from error
    if on_sigterm is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts in a handler of its own.


def bundle_of(cpus: float, gpus: float) -> dict[str, float]:
    return {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}


class Room:
    """What is reserved for one worker. The room holds the CPUs and the actor holds none, so that a
    successor can start in it before its predecessor stops."""

    def __init__(self, bundle: dict[str, float], trial_bundle: int) -> None:
        self.bundle, self._tenants = bundle, 1
        trial = ray.util.get_current_placement_group()
        offered = trial.bundle_specs[trial_bundle:][:1] if trial else []
        self._is_trials = bool(offered) and all(offered[0].get(k, 0) >= bundle[k] for k in bundle)
        self._group: Any = trial if self._is_trials else placement_group([bundle])
        self._index = trial_bundle if self._is_trials else 0

    def ready(self) -> Any:
        return ray.put(None) if self._is_trials else self._group.ready()

    def strategy(self) -> Any:
        return PlacementGroupSchedulingStrategy(self._group, self._index)

    def shared(self) -> "Room":
        self._tenants += 1
        return self

    def leave(self) -> None:
        self._tenants -= 1
        if not self._tenants and not self._is_trials and ray.is_initialized():
            remove_placement_group(self._group)


def unplaced(rooms: Sequence[Room], request: Request, can_grow: bool) -> list[Room]:
    """The rooms for which the cluster has no space, after waiting as long as the request allows."""
    pending = {room.ready(): room for room in rooms}
    limit = request.placement_timeout if can_grow else _QUIET_WAIT

    def wait(seconds: float) -> list[Room]:
        left = ray.wait(list(pending), num_returns=len(pending), timeout=seconds)[1]
        return [pending[promise] for promise in left]

    waiting = wait(min(limit, _QUIET_WAIT)) if rooms else []
    if waiting and limit > _QUIET_WAIT:
        logger.warning("%s Waiting up to %g s.", describe_shortage(waiting, request), limit)
        return wait(limit - _QUIET_WAIT)
    return waiting


def describe_shortage(rooms: Sequence[Room], request: Request) -> str:
    total, free = ray.cluster_resources(), ray.available_resources()
    names = rooms[0].bundle
    needs = " and ".join(f"{amount:g} {name}" for name, amount in names.items())
    has = " and ".join(f"{free.get(n, 0):g} of {total.get(n, 0):g} {n}" for n in names)
    return (
        f"Ray cannot place {len(rooms)} of {request.count} {request.role}s, which each need "
        f"{needs} on one node: the cluster has {has} free."
    )
