"""Workers as Ray actors. Rondo restarts them itself, since it must bring them up to date."""

import atexit
import math
import os
import sys
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import ray

from rondo.errors import ConfigError, EnvError, logger
from rondo.workers.closing import CLOSE_SECONDS, await_closing
from rondo.workers.cluster import Connection, Placement, bundle_of, describe_shortage, unplaced
from rondo.workers.pool import Lost, Request, Workers, pack, thread_limits
from rondo.workers.worker_loop import Server


class RondoWorker:
    """The Ray actor around one worker's `Server`."""

    def __init__(self, threads: int, path: list[str]) -> None:
        os.environ.update(thread_limits(threads))
        sys.path += [folder for folder in path if folder not in sys.path]
        self._server = Server()

    def answer(self, message: bytes, has_shared: bool, *shared_refs: bytes) -> bytes:
        """The pickled result of one message."""
        return self._server.answer(message, shared_refs if has_shared else None)

    def ping(self) -> None:
        """Return as soon as the actor is free."""

    def close(self) -> None:
        """Close the worker's object."""
        self._server.close()


class RayWorkers(Workers):
    """Workers that are Ray actors. They share the placements of any `previous` ones."""

    def __init__(self, request: Request, previous: object = None) -> None:
        super().__init__(request)
        self._connection = Connection()
        self._is_local, self._has_launched = self._connection.is_local, False
        cpus = request.cpus if request.cpus is not None else 0 if self._is_local else 1
        self._bundle = bundle_of(cpus, request.gpus)
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}
        self._placements: dict[int, Placement] = {}
        # This also runs when the pool is collected, and at exit, before Ray's own shutdown.
        self._shut_down = weakref.finalize(
            self, _shut_down, self._connection, self._actors, self._placements, request.role
        )
        atexit.register(self._shut_down)
        if (
            isinstance(previous, RayWorkers)
            and previous._connection.is_open
            and previous._bundle == self._bundle == {"CPU": cpus}
        ):
            for index, placement in previous._placements.items():
                if index < request.count and placement.is_placed:
                    self._placements[index] = placement.shared()

    def share(self, value: object) -> Any:
        """A reference to `value` in Ray's object store."""
        self._connection.require_open()
        return ray.put(pack(value))

    def _launch(self, indices: Collection[int]) -> None:
        self._connection.require_open()
        replacing, self._has_launched = self._has_launched, True
        if replacing:
            _dismiss(self._actors, self._placements, indices, self.request.role, self.close_timeout)
        if self._bundle:
            self._reserve([index for index in indices if index not in self._placements], replacing)
        threads = max(1, int(self.request.cpus or 1))
        path = [os.path.abspath(folder) for folder in sys.path]
        actor_class: Any = ray.remote(RondoWorker)
        for index in indices:
            placement = self._placements.get(index)
            self._actors[index] = actor_class.options(
                num_cpus=0,
                num_gpus=self.request.gpus,
                scheduling_strategy=placement.strategy() if placement else "DEFAULT",
            ).remote(threads, path)

    def _reserve(self, indices: Sequence[int], replacing: bool) -> None:
        request = self.request
        wanted = {index: Placement(self._bundle, request.first_bundle + index) for index in indices}
        self._placements |= wanted
        if not (lacking := unplaced(list(wanted.values()), request, not self._is_local)):
            return
        shortage = describe_shortage(lacking, request)
        for index in [index for index in wanted if wanted[index] in lacking]:
            self._placements.pop(index).leave()
        if request.gpus or not replacing:
            # After a fault it is an EnvError, so that `fit` saves the run.
            raise (EnvError if replacing else ConfigError)(
                f"{shortage} Ask for fewer or smaller {request.role}s, or add nodes; if an "
                "autoscaler adds them, raise placement_timeout_s."
            )
        logger.warning("%s They go on with no CPU reserved.", shortage)

    def _send(self, index: int, message: bytes, shared_refs: Sequence[Any] | None) -> None:
        self._connection.require_open()
        answer = self._actors[index].answer
        self._calls[index] = answer.remote(message, shared_refs is not None, *(shared_refs or ()))

    def _ready(self, indices: Sequence[int], pause: float) -> Collection[int]:
        self._connection.require_open()
        calls = {self._calls[index]: index for index in indices}
        done = ray.wait(list(calls), timeout=pause, fetch_local=False)[0]
        if done and len(calls) > 1:
            done = ray.wait(list(calls), num_returns=len(calls), timeout=0, fetch_local=False)[0]
        return [calls[call] for call in done]

    def _receive(self, index: int) -> bytes:
        try:
            return bytes(ray.get(self._calls.pop(index)))
        except ray.exceptions.RayError as error:
            raise Lost(
                f"exited, or lost its node (Ray says: {' '.join(str(error).split())})"
            ) from None

    def close(self) -> None:
        """Let every actor close its object, end it, and give up what was reserved."""
        atexit.unregister(self._shut_down)
        self._calls.clear()
        try:
            if self._connection.is_open:
                everyone, role = self._actors.keys(), self.request.role
                _dismiss(self._actors, self._placements, set(everyone), role, self.close_timeout)
        finally:
            self._shut_down()


def _dismiss(
    actors: dict[int, Any],
    placements: dict[int, Placement],
    indices: Collection[int],
    role: str,
    timeout: float | None,
) -> None:
    leaving = {index: actors.pop(index) for index in actors.keys() & indices}
    try:
        await_closing(
            {i: (actor.ping.remote(), actor.close.remote()) for i, actor in leaving.items()},
            lambda calls, seconds: _has_ended(calls[0], seconds),
            lambda calls, seconds: _has_ended(calls[1], seconds),
            role,
            timeout,
        )
    finally:
        for actor in leaving.values():
            ray.kill(actor)
    for index in placements.keys() & indices:
        placements.pop(index).leave()


def _has_ended(call: Any, seconds: float) -> bool:
    return bool(ray.wait([call], timeout=seconds if seconds < math.inf else None)[0])


def _shut_down(
    connection: Connection, actors: dict[int, Any], placements: dict[int, Placement], role: str
) -> None:
    try:
        if connection.is_open:
            _dismiss(actors, placements, actors.keys() | placements.keys(), role, CLOSE_SECONDS)
    finally:
        connection.release()
