"""Running an app under uvicorn, behind the guard."""

import socket
import threading

import uvicorn
from starlette.types import ASGIApp

from rondo.errors import ConfigError
from rondo.web.guard import Guard, token_for

_IDLE_SECONDS = 600  # How long a connection is kept for its client's next request.
_CLOSING_SECONDS = 2


class Listener:
    """A server whose port is open from the start. Requests wait there until it runs.

    Args:
        port: 0 for any that is free.
        token: see `token_for`.

    Raises:
        ConfigError: the address needs a token, or cannot be listened on.
    """

    def __init__(self, app: ASGIApp, host: str, port: int, token: str | bool | None) -> None:
        config = uvicorn.Config(
            Guard(app, token_for(host, token)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread: threading.Thread | None = None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=config.backlog)
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"Cannot listen on port {port} of {host}: {str(error).partition(' (while')[0]}. "
                "Stop the program that uses it, or choose another."
            ) from None
        # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    def run(self) -> None:
        """Answer requests until `close`, or in the main thread until Ctrl-C or SIGTERM."""
        self._server.run([self._socket])

    def start(self) -> None:
        """`run` in a thread of its own."""
        self._thread = threading.Thread(target=self.run, name="rondo-listener", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Finish the requests in hand, and free the port."""
        self._server.should_exit = True
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()
        self._socket.close()
