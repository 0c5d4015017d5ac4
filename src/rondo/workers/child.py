"""The life of a local worker process: it serves its pipe until it is dismissed."""

import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from rondo.workers.serving import Server


class _Dismissed(SystemExit):
    pass


def serve(pipe: Connection, lifeline: Connection, parent: int) -> None:
    own_id, dismissed = os.getpid(), threading.Event()

    def on_sigterm(*_: object) -> None:
        if dismissed.is_set() or os.getpid() != own_id:  # An env's own children inherit this.
            raise _Dismissed(0)

    # Ctrl-C and a scheduler's SIGTERM may reach every process. The main one decides what they
    # mean: it may want to finish the iteration and save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, on_sigterm)
    if hasattr(os, "setsid"):
        os.setsid()  # A group of its own, so that whatever its envs start can be ended with it.
    threading.Thread(
        target=_await_dismissal, args=(lifeline, parent, dismissed), daemon=True
    ).start()
    server = Server()
    try:
        with suppress(EOFError, OSError):
            while True:
                pipe.send_bytes(server.answer(*pipe.recv()))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.close()


def _await_dismissal(lifeline: Connection, parent: int, dismissed: threading.Event) -> None:
    """Leave when the main process closes the lifeline or dies, even from inside a stuck env."""
    with suppress(OSError):
        while os.getppid() == parent and not lifeline.poll(0.25):
            pass
    dismissed.set()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2.5)
    os._exit(1)
