"""Holding Ctrl-C and SIGTERM back while something must not be left half done."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Self

_NOTICE = b"\nSaving and stopping when this iteration ends. Repeat to stop at once.\n"

stop_asked = threading.Event()  # Any thread may set it, to end `fit` after its iteration.


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A block that defers a first Ctrl-C to its end. A second takes effect at once."""
    old_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(old_handler):
        yield
        return
    held: list[FrameType | None] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if held:
            old_handler(number, held.pop())
        held.append(frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, old_handler)
        if held:
            old_handler(signal.SIGINT, held.pop())


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """A block that unwraps a Ctrl-C from the SystemErrors in which a Numba call wraps it."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        raise


class StopRequests:
    """A context manager that is truthy once a stop has been requested.

    With `defer`, it notes a first SIGINT or SIGTERM, and raises it when the block ends: as
    KeyboardInterrupt, or as SystemExit(143). A second one takes effect at once.
    """

    def __init__(self, defer: bool) -> None:
        self._defers = defer and threading.current_thread() is threading.main_thread()
        self._old_handlers: dict[int, Any] = {}
        self._received: int | None = None

    def __bool__(self) -> bool:
        return self._received is not None or stop_asked.is_set()

    def __enter__(self) -> Self:
        if self._defers:
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._old_handlers[number] = signal.signal(number, self._note)
        return self

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received is not None:
            self._deliver(number)
        self._received = number
        # Not through logging, whose lock the interrupted code may hold.
        with suppress(OSError):  # The terminal may be gone, or the disk full.
            os.write(2, _NOTICE)

    def _deliver(self, number: int) -> None:
        if callable(self._old_handlers[number]):
            self._old_handlers[number](number, None)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + number)

    def __exit__(self, kind: object, *details: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        if self._received is not None and kind is None:
            self._deliver(self._received)
