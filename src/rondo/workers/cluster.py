"""Joining or starting Ray, and reserving resources on it."""

import os
import signal
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import psutil
import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rondo.errors import ConfigError, RondoError, describe, logger
from rondo.workers.guard import Guard
from rondo.workers.pool import Request

_QUIET_WAIT = 3.0  # Seconds without a placement before the user is told.


class Connection:
    """A counted hold on a Ray session. If Rondo made the connection, it ends with the last hold."""

    _holds: ClassVar[Counter[object]] = Counter()  # By session, as the user may begin another.
    _ours: ClassVar[dict[object, Guard | None]] = {}  # A local Ray has a guard.

    def __init__(self) -> None:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            before = _descendants()
            _connect(address)
            # Some of Ray's processes would outlive a killed main one by a minute.
            self._ours[_session()] = Guard(_descendants() - before) if address == "local" else None
        self._session = _session()
        self._holds[self._session] += 1

    @property
    def is_local(self) -> bool:
        """Whether Rondo started this Ray for itself."""
        return self._ours.get(self._session) is not None

    @property
    def is_open(self) -> bool:
        """Whether the Ray session that this hold was taken on still runs."""
        return self._session == _session()

    def require_open(self) -> None:
        """Raise if the session has ended: most of Ray's functions would start a new one."""
        if not self.is_open:
            raise RondoError(
                "ray.shutdown() has ended this algorithm's runners and learners. Call it after "
                "algo.stop(), or build the algorithm again."
            )

    def release(self) -> None:
        """Give up this hold."""
        self._holds[self._session] -= 1
        if self._session in self._ours and not self._holds[self._session]:
            if self.is_open:
                ray.shutdown()
            if guard := self._ours.pop(self._session):
                guard.stand_down()


def _session() -> object:
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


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
    """The bundle of a placement group, without the resources of which none is asked."""
    return {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}


class Placement:
    """A bundle of a placement group, reserved for one worker. The bundle holds the CPUs and the
    actor holds none, so that a successor can start in it before its predecessor stops."""

    # An actor does hold its GPUs, so a second one would wait for these bundles without end.
    _trial_gpus_taken: ClassVar[set[tuple[Any, int]]] = set()

    def __init__(self, bundle: dict[str, float], trial_bundle: int) -> None:
        self.bundle, self._holders = bundle, 1
        trial = ray.util.get_current_placement_group()
        offered = trial.bundle_specs[trial_bundle:][:1] if trial else []
        self._uses_trial_bundle = (
            bool(offered)
            and all(offered[0].get(name, 0) >= bundle[name] for name in bundle)
            and not ("GPU" in bundle and (trial.id, trial_bundle) in self._trial_gpus_taken)
            and _is_placed(trial)
        )
        self._group: Any = trial if self._uses_trial_bundle else placement_group([bundle])
        self._index = trial_bundle if self._uses_trial_bundle else 0
        if self._uses_trial_bundle and "GPU" in bundle:
            self._trial_gpus_taken.add((trial.id, trial_bundle))

    @property
    def is_placed(self) -> bool:
        """Whether a node holds the reservation now."""
        return _is_placed(self._group)

    def ready(self) -> Any:
        """A Ray reference that resolves once the reservation is placed."""
        return ray.put(None) if self._uses_trial_bundle else self._group.ready()

    def strategy(self) -> Any:
        """The scheduling strategy that starts an actor here."""
        return PlacementGroupSchedulingStrategy(self._group, self._index)

    def shared(self) -> "Placement":
        """This reservation, with one more holder."""
        self._holders += 1
        return self

    def leave(self) -> None:
        """Give up one hold. The last one frees the reservation."""
        self._holders -= 1
        if self._uses_trial_bundle and "GPU" in self.bundle:
            self._trial_gpus_taken.discard((self._group.id, self._index))
        elif not self._uses_trial_bundle and not self._holders:
            remove_placement_group(self._group)


def _is_placed(group: Any) -> bool:
    """One that has lost a node is not, until Ray finds it another."""
    return bool(ray.util.placement_group_table(group)["state"] == "CREATED")


def unplaced(placements: Sequence[Placement], request: Request, can_grow: bool) -> list[Placement]:
    """The placements that the cluster cannot fit, after waiting as long as the request allows."""
    pending = {placement.ready(): placement for placement in placements}
    limit = request.placement_timeout if can_grow else _QUIET_WAIT

    def wait(seconds: float) -> list[Placement]:
        left = ray.wait(list(pending), num_returns=len(pending), timeout=seconds)[1]
        return [pending[promise] for promise in left]

    waiting = wait(min(limit, _QUIET_WAIT)) if placements else []
    if waiting and limit > _QUIET_WAIT:
        logger.warning("%s Waiting up to %g s.", describe_shortage(waiting, request), limit)
        return wait(limit - _QUIET_WAIT)
    return waiting


def describe_shortage(placements: Sequence[Placement], request: Request) -> str:
    """A sentence on what these reservations need, and what the cluster has."""
    total, free = ray.cluster_resources(), ray.available_resources()
    names = placements[0].bundle
    needs = " and ".join(f"{amount:g} {name}" for name, amount in names.items())
    has = " and ".join(f"{free.get(n, 0):g} of {total.get(n, 0):g} {n}" for n in names)
    return (
        f"Ray cannot place {len(placements)} of {request.count} {request.role}s, which each need "
        f"{needs} on one node: the cluster has {has} free."
    )
