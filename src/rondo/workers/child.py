"""The life of a local worker process: it serves its pipe until it is dismissed."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from rondo.workers.worker_loop import Server


class _Dismissed(SystemExit):
    pass


def serve(pipe: Connection, lifeline: Connection, parent: int, start_method: str | None) -> None:
    """The main function of a worker process.

    Calls come through `pipe`. A message on `lifeline` dismisses the worker, which answers there
    when it begins to close its object, and again when it has done so.
    """
    # loky makes its own method the default, and no `multiprocessing.Process` can start with it.
    multiprocessing.set_start_method(start_method, force=True)
    pid, dismissed = os.getpid(), threading.Event()

    def on_sigterm(*_: object) -> None:
        if dismissed.is_set() or os.getpid() != pid:  # An env's own children inherit this.
            raise _Dismissed(0)

    # Ctrl-C and a scheduler's SIGTERM may reach every process. The main one decides what they
    # mean: it may want to finish the iteration and save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, on_sigterm)
    if hasattr(os, "setsid"):
        os.setsid()  # A group of its own, so that whatever its envs start can be ended with it.
    threading.Thread(target=_watch, args=(lifeline, parent, dismissed), daemon=True).start()
    server = Server()
    try:
        with suppress(_Dismissed):
            with suppress(EOFError, OSError):
                while True:
                    pipe.send_bytes(server.answer(*pipe.recv()))
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with suppress(OSError):
            lifeline.send_bytes(b"closing")
        try:
            server.close()
        finally:
            with suppress(OSError):
                lifeline.send_bytes(b"closed")


def _watch(lifeline: Connection, parent: int, dismissed: threading.Event) -> None:
    """Break out of any call on dismissal, and leave within seconds if the main process dies."""

    def interrupt() -> None:
        if not dismissed.is_set():
            dismissed.set()
            if os.name == "posix":  # Elsewhere the signal would end the process on the spot.
                os.kill(os.getpid(), signal.SIGTERM)

    with suppress(EOFError, OSError):
        while os.getppid() == parent:
            if lifeline.poll(0.25):
                lifeline.recv_bytes()
                interrupt()
    interrupt()
    time.sleep(2.5)
    os._exit(1)
