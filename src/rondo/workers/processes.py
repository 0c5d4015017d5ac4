"""Workers in local processes. loky starts them without running the user's script again."""

import multiprocessing.util
import os
import pickle
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from loky.backend.context import get_context

from rondo.workers.child import serve
from rondo.workers.guard import GRACE_SECONDS, Guard
from rondo.workers.pool import Lost, Request, Workers, thread_limits


class _Child:
    def __init__(self) -> None:
        context = get_context("loky")
        self.pipe, theirs = context.Pipe()
        watched, self.lifeline = context.Pipe(duplex=False)
        self.process = context.Process(
            target=serve, args=(theirs, watched, os.getpid()), env=thread_limits(1)
        )
        self.process.start()
        theirs.close()
        watched.close()
        self._guard = Guard([-self.process.pid])

    def end(self, deadline: float) -> None:
        self.process.join(max(0.0, deadline - time.monotonic()))
        with suppress(ProcessLookupError, PermissionError):
            if self.process.is_alive():
                os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        self._guard.stand_down()


class ProcessWorkers(Workers):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._children: dict[int, _Child] = {}
        # This also runs when the pool is collected, and at exit, before children are awaited.
        self._shut_down = multiprocessing.util.Finalize(
            self, _dismiss, (self._children, self._children.keys(), self.busy), exitpriority=10
        )

    def _launch(self, indices: Collection[int]) -> None:
        replaced = self._children.keys() & indices
        _dismiss(self._children, replaced, replaced)
        for index in indices:
            self._children[index] = _Child()

    def _send(self, index: int, message: bytes, parcels: Sequence[Any] | None) -> None:
        with suppress(OSError):  # `poll` will find it dead.
            self._children[index].pipe.send_bytes(pickle.dumps((message, parcels)))

    def _ready(self, indices: Sequence[int], pause: float) -> Collection[int]:
        pipes = {self._children[index].pipe: index for index in indices}
        # A dead worker's pipe stays open for as long as its own children hold it.
        return [pipes[pipe] for pipe in wait(list(pipes), pause)] or [
            index for index in indices if not self._children[index].process.is_alive()
        ]

    def _receive(self, index: int) -> bytes:
        child = self._children[index]
        with suppress(EOFError, OSError):
            if child.process.is_alive() or child.pipe.poll():
                return bytes(child.pipe.recv_bytes())
        child.process.join(1.0)
        raise Lost(f"exited with status {child.process.exitcode}")

    def close(self) -> None:
        self._shut_down()


def _dismiss(children: dict[int, _Child], indices: Collection[int], busy: Collection[int]) -> None:
    leaving = {index: children.pop(index) for index in list(indices)}
    for index, child in leaving.items():
        child.pipe.close()  # An idle worker sees this, closes its envs and leaves.
        if index in busy:
            child.lifeline.close()
    deadline = time.monotonic() + GRACE_SECONDS
    for child in leaving.values():
        child.end(deadline)
