"""Breaks a worker out of a call that makes no progress, so that it can say where it was stuck."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TICK = 0.2  # Ticks are counted, not the clock, which also runs while a process is suspended.


class Hung(BaseException):
    """The exception that breaks out of a stuck call. No env's `except Exception` stops it."""


class Watchdog:
    """A thread that raises `Hung` in the main thread when that makes no progress.

    Code that never lets go of the interpreter is out of its reach. The main process has a
    deadline of its own for that.
    """

    def __init__(self) -> None:
        self.idle_ticks = 0
        self._timeout: float | None = None
        if (
            hasattr(signal, "pthread_kill")
            and threading.current_thread() is threading.main_thread()
        ):
            signal.signal(signal.SIGUSR1, self._break_out)
            threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True).start()

    @contextmanager
    def watching(self, timeout: float | None) -> Iterator[None]:
        """Allow the block `timeout` seconds, anew each time that `idle_ticks` is set to 0."""
        self.idle_ticks, self._timeout = 0, timeout
        try:
            yield
        finally:
            self._timeout = None

    def _is_overdue(self) -> bool:
        timeout = self._timeout
        return timeout is not None and (self.idle_ticks - 1) * _TICK >= timeout

    def _watch(self, thread: int) -> None:
        while True:
            time.sleep(_TICK)
            self.idle_ticks += 1
            if self._is_overdue():
                signal.pthread_kill(thread, signal.SIGUSR1)

    def _break_out(self, *_: object) -> None:
        if self._is_overdue():
            self._timeout = None
            raise Hung
