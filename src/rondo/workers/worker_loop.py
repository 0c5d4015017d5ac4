"""The server inside a worker. It imports little, so that its watchdog starts before torch loads."""

import gc
import pickle
import time
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from rondo.errors import ConfigError, RondoError, describe, describe_with_place
from rondo.registry import collector_paused
from rondo.workers.watchdog import Hung, Watchdog

GO_ON = b"go on"
SLICE = 0.25  # The share of its timeout after which a long call shows that it is alive.


@dataclass(frozen=True)
class Failure:
    """In place of an answer: the call raised `error`, or the worker is `lost` in the way told."""

    error: Exception | None = None
    trace: str = ""
    lost: str = ""

    @property
    def hung(self) -> bool:
        """Whether the worker was lost by passing a time limit."""
        return self.lost.startswith(("hung", "did not start"))


class Unfinished:
    """In place of an answer: the call is making progress, and waits for GO_ON."""


class Server:
    """Makes the object that the first message describes, then calls its methods as asked."""

    def __init__(self) -> None:
        self._target: Any = None
        self._watchdog = Watchdog()
        self._work: Generator[None, None, Any] | None = None
        self._timeout: float | None = None

    def answer(self, message: bytes, shared_refs: Sequence[bytes] | None) -> bytes:
        """The pickled result of one message: a value, a `Failure` or `Unfinished`."""
        try:
            return _pack_answer(
                self._go_on() if message == GO_ON else self._call(message, shared_refs)
            )
        except Hung:
            failure = Failure(None, traceback.format_exc(), f"hung for more than {self._timeout} s")
        except SystemExit as leaving:
            if leaving.__class__ is not SystemExit:  # Its dismissal, and not the env's doing.
                raise
            failure = Failure(None, traceback.format_exc(), f"exited with status {leaving.code}")
        except Exception as error:
            failure = Failure(_portable(error), traceback.format_exc())
        return bytes(cloudpickle.dumps(failure))

    def _call(self, message: bytes, shared_refs: Sequence[bytes] | None) -> Any:
        target, arguments, self._timeout = _unpack(message)
        if shared_refs is not None:
            arguments = [list(map(_unpack, shared_refs)), *arguments]
        if callable(target):
            gc.freeze()  # Collections, and the exit, need not walk all that was just imported.
            with self._watchdog.watching(self._timeout):
                self._target = target(*arguments)
            return None
        with self._watchdog.watching(self._timeout):
            result = getattr(self._target, target)(*arguments)
        if not isinstance(result, Generator):
            return result
        self._work = result
        return self._go_on()

    def _go_on(self) -> Any:
        assert self._work is not None
        watchdog, pause_at = self._watchdog, time.monotonic() + (self._timeout or 1e9) * SLICE
        with watchdog.watching(self._timeout):
            try:
                while time.monotonic() < pause_at:
                    next(self._work)
                    watchdog.idle_ticks = 0
            except StopIteration as end:
                return end.value
        return Unfinished()

    def close(self) -> None:
        """Close the object, if one was made."""
        target, self._target = self._target, None
        if target is not None:
            target.close()


def _unpack(message: bytes) -> Any:
    try:
        with collector_paused():  # The first message imports torch.
            return pickle.loads(message)
    except Exception as error:
        raise ConfigError(
            f"A runner or learner process could not load code that it was sent ({describe(error)})."
            " Make that code importable there, or use num_env_runners=0."
        ) from error


def _pack_answer(answer: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(answer))
    except Exception as error:
        raise ConfigError(
            f"A runner process cannot send its answer back ({describe(error)}). Return plain data."
        ) from error


def _portable(error: Exception) -> Exception:
    with suppress(Exception):
        pickle.loads(cloudpickle.dumps(error))
        return error
    return RondoError(describe_with_place(error))
