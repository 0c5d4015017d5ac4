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


def serve(pipe: Connection, parent: int) -> None:
    """Make the object that the first message describes, then call its methods as asked."""
    # Ctrl-C reaches the whole process group; the main process decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=_follow_parent, args=(parent,), daemon=True).start()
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


def _follow_parent(parent: int) -> None:
    """A killed main process cannot stop its runners, and one stuck in an env cannot notice."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2)
    os._exit(1)
