"""Workers as Ray actors. Rondo restarts them itself, since it must bring them up to date."""

import os
import sys
from collections.abc import Collection, Sequence
from typing import Any

import ray

from rondo.errors import ConfigError, logger
from rondo.workers.cluster import Connection, Room, bundle_of, describe_shortage, unplaced
from rondo.workers.guard import GRACE_SECONDS
from rondo.workers.pool import Lost, Request, Workers, pack, thread_limits
from rondo.workers.serving import Server


class RondoWorker:
    def __init__(self, threads: int, path: list[str]) -> None:
        os.environ.update(thread_limits(threads))
        sys.path += [folder for folder in path if folder not in sys.path]
        self._server = Server()

    def answer(self, message: bytes, has_parcels: bool, *parcels: bytes) -> bytes:
        return self._server.answer(message, parcels if has_parcels else None)

    def close(self) -> None:
        self._server.close()


class RayWorkers(Workers):
    """They move into the rooms of the `previous` ones, which they are about to replace."""

    def __init__(self, request: Request, previous: object = None) -> None:
        super().__init__()
        self._request = request
        self._connection: Connection | None = Connection()
        self._is_local = self._connection.is_local
        cpus = request.cpus if request.cpus is not None else 0 if self._is_local else 1
        self._bundle = bundle_of(cpus, request.gpus)
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}
        self._rooms: dict[int, Room] = {}
        if isinstance(previous, RayWorkers) and previous._bundle == self._bundle == {"CPU": cpus}:
            rooms = previous._rooms.items()
            self._rooms = {index: room.shared() for index, room in rooms if index < request.count}

    def share(self, value: object) -> Any:
        return ray.put(pack(value))

    def _launch(self, indices: Collection[int]) -> None:
        replacing = bool(self._actors)
        self._dismiss(self._actors.keys() & indices)
        if self._bundle:
            self._reserve([index for index in indices if index not in self._rooms], replacing)
        threads = max(1, int(self._request.cpus or 1))
        path = [os.path.abspath(folder) for folder in sys.path]
        actor_class: Any = ray.remote(RondoWorker)
        for index in indices:
            room = self._rooms.get(index)
            self._actors[index] = actor_class.options(
                num_cpus=0,
                num_gpus=self._request.gpus,
                scheduling_strategy=room.strategy() if room else "DEFAULT",
            ).remote(threads, path)

    def _reserve(self, indices: Sequence[int], replacing: bool) -> None:
        request = self._request
        wanted = {index: Room(self._bundle, request.first_bundle + index) for index in indices}
        self._rooms |= wanted
        if not (lacking := unplaced(list(wanted.values()), request, not self._is_local)):
            return
        shortage = describe_shortage(lacking, request)
        for index in [index for index in wanted if wanted[index] in lacking]:
            self._rooms.pop(index).leave()
        if request.gpus or not replacing:
            raise ConfigError(
                f"{shortage} Ask for fewer or smaller {request.role}s, or add nodes; if an "
                "autoscaler adds them, raise placement_timeout_s."
            )
        logger.warning("%s They go on with no CPU reserved.", shortage)

    def _send(self, index: int, message: bytes, parcels: Sequence[Any] | None) -> None:
        answer = self._actors[index].answer
        self._calls[index] = answer.remote(message, parcels is not None, *(parcels or ()))

    def _ready(self, indices: Sequence[int], pause: float) -> Collection[int]:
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

    def _dismiss(self, indices: Collection[int]) -> None:
        leaving = [self._actors.pop(index, None) for index in indices]
        actors = [actor for actor in leaving if actor is not None]
        if actors and ray.is_initialized():
            closing = [actor.close.remote() for actor in actors]
            ray.wait(closing, num_returns=len(closing), timeout=GRACE_SECONDS)
            for actor in actors:
                ray.kill(actor)
        for index in self._rooms.keys() & indices:
            self._rooms.pop(index).leave()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            try:
                self._dismiss(range(self._request.count))
            finally:
                connection.release()
