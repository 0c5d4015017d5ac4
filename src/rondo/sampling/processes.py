"""Runners in local processes. loky starts them without running the user's script again."""

import multiprocessing.util
import os
import pickle
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
from loky.backend.context import get_context

from rondo.errors import ConfigError, EnvError, describe
from rondo.interrupts import uninterrupted
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.runner import Runner
from rondo.sampling.serving import serve
from rondo.sampling.spec import RunnerSpec

_GRACE_SECONDS = 3.0
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class ProcessGroup(RunnerGroup):
    def __init__(self, spec: RunnerSpec) -> None:
        super().__init__(spec.num_processes)
        self._env_name = spec.source.name
        recipes = [_pack((Runner, (spec, index))) for index in range(self.size)]
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []
        self._lifelines: list[Connection] = []
        self._busy: set[int] = set()
        # This also runs when the group is collected, and at exit, before children are awaited.
        self._shut_down = multiprocessing.util.Finalize(
            self,
            _shut_down,
            (self._processes, self._pipes, self._lifelines, self._busy),
            exitpriority=10,
        )
        context = get_context("loky")
        for _ in recipes:
            ours, theirs = context.Pipe()
            watched, lifeline = context.Pipe(duplex=False)
            process = context.Process(
                target=serve, args=(theirs, watched, os.getpid()), env=_ONE_THREAD
            )
            process.start()
            theirs.close()
            watched.close()
            self._lifelines.append(lifeline)
            self._processes.append(process)
            self._pipes.append(ours)
        for index, recipe in enumerate(recipes):
            self._send(index, recipe)

    def submit(self, index: int, method: str, *arguments: Any) -> None:
        message = _pack((method, arguments))
        if index in self._busy:
            self._receive(index)
        self._send(index, message)

    def poll(self, timeout: float | None = None) -> dict[int, Any]:
        deadline = None if timeout is None else time.monotonic() + timeout
        answers: dict[int, Any] = {}
        while self._busy and not answers:
            pause = 1.0 if deadline is None else min(1.0, deadline - time.monotonic())
            ready = wait([self._pipes[index] for index in self._busy], pause)
            for index in sorted(self._busy):
                # A dead runner's pipe stays open for as long as its own children hold it.
                if self._pipes[index] in ready or not (ready or self._processes[index].is_alive()):
                    answers[index], failure = self._receive(index)
                    if failure is not None:
                        error, trace = failure
                        error.add_note(f"\nIn runner {index + 1}:\n{trace}")
                        raise error
            if pause <= 0:
                break
        return answers

    def is_busy(self) -> bool:
        return bool(self._busy)

    def _send(self, index: int, message: bytes) -> None:
        try:
            with uninterrupted():
                self._busy.add(index)
                self._pipes[index].send_bytes(message)
        except OSError:
            raise self._died(index) from None

    def _receive(self, index: int) -> Any:
        try:
            while not self._pipes[index].poll(1.0):
                if not self._processes[index].is_alive():
                    raise EOFError
            with uninterrupted():
                message = self._pipes[index].recv_bytes()
                self._busy.discard(index)
        except (EOFError, OSError):
            raise self._died(index) from None
        return pickle.loads(message)

    def _died(self, index: int) -> EnvError:
        self._processes[index].join(1.0)
        return EnvError(
            f"Runner {index + 1}, which runs {self._env_name}, exited with status "
            f"{self._processes[index].exitcode}. Use num_env_runners=0 to debug it in this process."
        )

    def close(self) -> None:
        self._shut_down()


def _pack(message: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(message))
    except Exception as error:
        raise ConfigError(
            "Runner processes need copies of the env's factory, env_config, episode hooks and any "
            f"function sent to them, and one cannot be copied ({describe(error)}). Make such "
            "objects inside the env, or use num_env_runners=0."
        ) from error


def _shut_down(
    processes: list[Any], pipes: list[Connection], lifelines: list[Connection], busy: set[int]
) -> None:
    for index, pipe in enumerate(pipes):
        pipe.close()  # An idle runner sees this, closes its envs and leaves.
        if index in busy:
            lifelines[index].close()
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))
        if process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(process.pid, 9 if sys.platform != "win32" else 15)
            process.join()
