"""The inside of a runner process. It imports little, to guard itself before torch loads."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from rondo.errors import ConfigError, RondoError, describe


def serve(pipe: Connection, lifeline: Connection, parent: int) -> None:
    """Make the object that the first message describes, then call its methods as asked."""
    own_id, dismissed = os.getpid(), threading.Event()

    def on_sigterm(*_: object) -> None:
        if dismissed.is_set() or os.getpid() != own_id:  # An env's own children inherit this.
            sys.exit(0)

    # Ctrl-C, and often SIGTERM, reach the whole process group. The main process decides what they
    # mean: it may want to finish the iteration and save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, on_sigterm)
    threading.Thread(
        target=_await_dismissal, args=(lifeline, parent, dismissed), daemon=True
    ).start()
    runner: Any = None
    failure = None
    try:
        while True:
            message = pipe.recv_bytes()
            try:
                target, arguments = _unpack(message)
                if callable(target):
                    runner, answer = target(*arguments), None
                else:
                    answer = None if runner is None else getattr(runner, target)(*arguments)
                # A runner that could not be made gives the reason to every call.
                reply = _pack_answer(answer) if runner is not None else failure
            except Exception as error:
                reply = failure = cloudpickle.dumps(
                    (None, (_portable(error), traceback.format_exc()))
                )
            pipe.send_bytes(reply or b"")
    except (EOFError, OSError):
        pass
    finally:
        if runner is not None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            runner.close()


def _unpack(message: bytes) -> Any:
    try:
        return pickle.loads(message)
    except Exception as error:
        raise ConfigError(
            f"A runner process could not load code that it was sent ({describe(error)}). "
            "Make that code importable, or use num_env_runners=0."
        ) from error


def _pack_answer(answer: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps((answer, None)))
    except Exception as error:
        raise ConfigError(
            f"A runner process cannot send its answer back ({describe(error)}). Return plain data."
        ) from error


def _portable(error: Exception) -> Exception:
    with suppress(Exception):
        pickle.loads(cloudpickle.dumps(error))
        return error
    return RondoError(describe(error))


def _await_dismissal(lifeline: Connection, parent: int, dismissed: threading.Event) -> None:
    """Leave when the main process closes the lifeline or dies, even from inside a stuck env."""
    with suppress(OSError):
        while os.getppid() == parent and not lifeline.poll(0.25):
            pass
    dismissed.set()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2.5)
    os._exit(1)
