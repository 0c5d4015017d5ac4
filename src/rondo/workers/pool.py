"""What every kind of worker offers: start, submit, poll, and the notice of a death or a hang."""

import io
import marshal
import math
import pickle
import time
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import cloudpickle

from rondo.errors import ConfigError, describe
from rondo.interrupts import uninterrupted
from rondo.workers.closing import CLOSE_SECONDS
from rondo.workers.worker_loop import GO_ON, SLICE, Failure, Unfinished

_LONGEST_PAUSE = 1.0  # Seconds between checks for dead and overdue workers.
_TIME_TO_REPORT = 2.0  # For a worker to say where it hangs, before it is given up in silence.

Recipe = tuple[Callable[..., Any], Sequence[Any]]  # A worker's object's factory, and its arguments.


@dataclass(frozen=True)
class Request:
    """Which workers are wanted, and where."""

    role: str  # "runner", "evaluation runner" or "learner", as messages name them.
    count: int
    backend: str
    cpus: float | None = None
    gpus: float = 0.0
    placement_timeout: float = 0.0
    first_bundle: int = 1  # Of those that a Tune trial reserves.


class Lost(Exception):
    """A worker is gone. The message says how, after the worker's name."""


class Workers(ABC):
    """A numbered set of objects in other processes, which each take one call at a time.

    Faults are never raised: they come from `poll` as `Failure`s, so no other answer is lost.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.close_timeout: float | None = CLOSE_SECONDS  # For a dismissed worker's `close`.
        self._deadlines: dict[int, float] = {}
        self._allowances: dict[int, tuple[float, str]] = {}

    @property
    def busy(self) -> Collection[int]:
        """The workers whose answers `poll` has yet to return."""
        return self._deadlines.keys()

    def start(self, recipes: Mapping[int, Recipe], timeout: float | None = None) -> None:
        """Start these workers, in place of any with their numbers. Each answers once it is made."""
        messages = {index: pack((*recipe, timeout)) for index, recipe in recipes.items()}
        for index in messages:
            self._deadlines.pop(index, None)
        self._launch(messages.keys())
        for index, message in messages.items():
            self._allowances[index] = _allowance(timeout), f"did not start within {timeout} s"
            self._dispatch(index, message, None)

    def wait_for_placement(self, seconds: float) -> None:
        """Change how long later starts wait to be placed."""
        self.request = replace(self.request, placement_timeout=seconds)

    def submit(
        self,
        index: int,
        method: str,
        arguments: Sequence[Any],
        shared_refs: Sequence[Any] | None = None,
        timeout: float | None = None,
        send_timeout: float | None = None,
    ) -> None:
        """Have an idle worker call a method. The values of `shared_refs`, from `share`, come first
        among its arguments, as a list. The method must return, or yield if it is a generator,
        within `timeout` seconds, or it counts as hung. Without `timeout`, `send_timeout` bounds
        the time that the worker may take to accept the call."""
        limit = timeout or send_timeout
        self._allowances[index] = _allowance(limit), f"hung for more than {limit} s"
        self._dispatch(index, pack((method, arguments, timeout)), shared_refs)
        if not timeout and self._deadlines[index] > -math.inf:
            self._deadlines[index] = math.inf

    def share(self, value: object) -> Any:
        """A value for `submit`'s `shared_refs`, packed once however many workers get it."""
        return pack(value)

    def poll(self, timeout: float | None = None) -> dict[int, Any]:
        """The answers that have come, by worker, after waiting for one."""
        until = math.inf if timeout is None else time.monotonic() + timeout
        answers: dict[int, Any] = {}
        while self._deadlines and not answers:
            now = time.monotonic()
            ready = self._ready(list(self._deadlines), max(0.0, min(_LONGEST_PAUSE, until - now)))
            for index, deadline in list(self._deadlines.items()):
                if index in ready:
                    if isinstance(answer := self._answer_of(index), Unfinished):
                        self._dispatch(index, GO_ON, None)
                    else:
                        answers[index] = answer
                elif now > deadline:
                    del self._deadlines[index]
                    answers[index] = Failure(lost=self._allowances[index][1])
            if now >= until:
                break
        return answers

    def _dispatch(self, index: int, message: bytes, shared_refs: Sequence[Any] | None) -> None:
        with uninterrupted():
            try:
                self._send(index, message, shared_refs)
                self._deadlines[index] = time.monotonic() + self._allowances[index][0]
            except TimeoutError:
                self._deadlines[index] = -math.inf

    def _answer_of(self, index: int) -> Any:
        with uninterrupted():
            del self._deadlines[index]
            try:
                reply = self._receive(index)
            except Lost as how:
                return Failure(lost=str(how))
        return pickle.loads(reply)

    @abstractmethod
    def _launch(self, indices: Collection[int]) -> None: ...

    @abstractmethod
    def _send(self, index: int, message: bytes, shared_refs: Sequence[Any] | None) -> None:
        """Raises TimeoutError if the worker does not take the message within its allowance."""

    @abstractmethod
    def _ready(self, indices: Sequence[int], pause: float) -> Collection[int]:
        """Those that have answered or died, after waiting up to `pause` for one."""

    @abstractmethod
    def _receive(self, index: int) -> bytes: ...

    @abstractmethod
    def close(self) -> None:
        """Let every worker close its object, and end it."""


def _allowance(timeout: float | None) -> float:
    return timeout * (1 + SLICE) + _TIME_TO_REPORT if timeout else math.inf


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle 3.1.3 drops the file names of the functions that it sends, so that an error in a
    user's script could not be located. Workers have the same Python, so marshal can carry code."""

    dispatch_table = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        *cloudpickle.Pickler.dispatch_table.maps,
    )


def pack(message: object) -> bytes:
    """The bytes that carry `message` to a worker."""
    try:
        _Pickler(packed := io.BytesIO()).dump(message)
        return packed.getvalue()
    except Exception as error:
        raise ConfigError(
            "Runner and learner processes need copies of the env's factory, env_config, episode "
            f"hooks and any function sent to them, and one cannot be copied ({describe(error)}). "
            "Make such objects inside the env, or use num_env_runners=0."
        ) from error


def thread_limits(threads: int) -> dict[str, str]:
    """The variables that keep a worker's libraries from each taking every core."""
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    return dict.fromkeys(names, str(threads))
