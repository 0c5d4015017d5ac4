"""Workers in local processes. loky starts them without running the user's script again."""

import math
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import socket
import struct
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any

from loky.backend.context import get_context

from rondo.workers.child import serve
from rondo.workers.closing import CLOSE_SECONDS, await_closing
from rondo.workers.guard import GRACE_SECONDS, Guard
from rondo.workers.pool import Lost, Request, Workers, thread_limits


class _Child:
    def __init__(self) -> None:
        context = get_context("loky")
        self.pipe, theirs = context.Pipe()
        self._lifeline, watched = context.Pipe()
        chosen = multiprocessing.get_start_method(allow_none=True)
        method = chosen if chosen in ("fork", "forkserver", "spawn") else None
        self.process = context.Process(
            target=serve, args=(theirs, watched, os.getpid(), method), env=thread_limits(1)
        )
        self.process.start()
        theirs.close()
        watched.close()
        self._guard = Guard([-self.process.pid])
        self._transfer_limit, self._reports = math.inf, 0

    def limit_transfers(self, seconds: float) -> None:
        """Make a send or a receive that stalls for `seconds` raise BlockingIOError. A message that
        is larger than the pipe's buffer would otherwise wait for a frozen process without end."""
        if seconds == self._transfer_limit or os.name != "posix":
            return
        self._transfer_limit = seconds
        with socket.socket(fileno=os.dup(self.pipe.fileno())) as end:
            end.setblocking(True)
            # A stalled send waits twice: once for a partial write, and once for the error.
            for option, limit in (socket.SO_SNDTIMEO, seconds / 2), (socket.SO_RCVTIMEO, seconds):
                micros = int(limit * 1e6) if limit < 1e8 else 0
                end.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(micros, 10**6)))

    def dismiss(self) -> None:
        self.pipe.close()
        with suppress(OSError):
            self._lifeline.send_bytes(b"leave")

    def has_reported(self, reports: int, timeout: float) -> bool:
        """Whether it is gone or has sent so many reports: "closing", and then "closed"."""
        deadline = time.monotonic() + timeout
        with suppress(EOFError, OSError):
            while self._reports < reports and self.process.is_alive():
                if self._lifeline.poll(max(0.0, min(0.1, deadline - time.monotonic()))):
                    self._lifeline.recv_bytes()
                    self._reports += 1
                elif time.monotonic() >= deadline:
                    return False
        return True

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.process.is_alive():
                os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        self._lifeline.close()
        self._guard.stand_down()


class ProcessWorkers(Workers):
    """Workers that are child processes of this one."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._children: dict[int, _Child] = {}
        # This also runs when the pool is collected, and at exit, before children are awaited.
        everyone = self._children, self._children.keys(), request.role, CLOSE_SECONDS
        self._shut_down = multiprocessing.util.Finalize(self, _dismiss, everyone, exitpriority=10)

    def _launch(self, indices: Collection[int]) -> None:
        _dismiss(self._children, indices, self.request.role, self.close_timeout)
        for index in indices:
            self._children[index] = _Child()

    def _send(self, index: int, message: bytes, shared_refs: Sequence[Any] | None) -> None:
        child = self._children[index]
        try:
            child.limit_transfers(self._allowances[index][0])
            child.pipe.send_bytes(pickle.dumps((message, shared_refs)))
        except BlockingIOError:
            raise TimeoutError from None
        except OSError:
            pass  # `poll` will find it dead.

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
        if (status := child.process.exitcode) is None:
            raise Lost(self._allowances[index][1])
        raise Lost(f"exited with status {status}")

    def close(self) -> None:
        """Let every worker close its object, and end the processes."""
        _dismiss(self._children, self._children.keys(), self.request.role, self.close_timeout)
        self._shut_down()


def _dismiss(
    children: dict[int, _Child], indices: Collection[int], role: str, timeout: float | None
) -> None:
    leaving = {index: children.pop(index) for index in children.keys() & indices}
    with ExitStack() as at_last:
        for child in leaving.values():
            at_last.callback(child.kill)
            child.dismiss()
        closed = await_closing(
            leaving,
            lambda child, seconds: child.has_reported(1, seconds),
            lambda child, seconds: child.has_reported(2, seconds),
            role,
            timeout,
        )
        deadline = time.monotonic() + GRACE_SECONDS
        for child in closed:
            child.process.join(max(0.0, deadline - time.monotonic()))
