"""A server for a checkpoint's policies, put together from its parts."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rondo.checkpoint.locating import PathLike
from rondo.serving.acting import add_acting_routes
from rondo.serving.decision_log import DecisionLog
from rondo.serving.inference import InferenceRoutes
from rondo.serving.models import Models
from rondo.web.guard import token_for
from rondo.web.listener import Listener
from rondo.web.routes import new_app


@contextmanager
def open_server(
    path: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    watch: bool = False,
    log: PathLike | None = None,
    explore: bool = False,
    overrides: Mapping[str, Any] | None = None,
    trusted: bool = False,
) -> Iterator[Listener]:
    """Load a checkpoint's policies and open a port. Call `run` or `start` on the result.

    The arguments are those of `rondo serve`.
    """
    token_for(host, token)  # Before the slower loading.
    models = Models(path, overrides or {}, trusted)
    app = new_app("Rondo", "The policies of one checkpoint.")
    with ExitStack() as parts:
        listener = parts.enter_context(closing(Listener(app, host, port, token)))
        table = None
        if log is not None:
            table = parts.enter_context(closing(DecisionLog(log, models.loaded.policies)))
            parts.callback(listener.close)  # Requests in hand still write to the log.
        add_acting_routes(app, models, table, explore)
        InferenceRoutes(models, table, explore).add_to(app)
        if watch:
            stop = threading.Event()
            threading.Thread(target=models.watch, args=[stop], daemon=True).start()
            parts.callback(stop.set)
        yield listener
