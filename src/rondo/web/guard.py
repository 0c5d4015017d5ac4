"""Who may call a server: programs on this machine or with its token, and never a web page."""

import hmac
import ipaddress
import os
from contextlib import suppress

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rondo.errors import ConfigError

TOKEN_VARIABLE = "RONDO_TOKEN"
MOST_BYTES = 16 * 2**20  # Of a request's body.
HEALTH_ROUTES = "/v2/health/live", "/v2/health/ready"  # Probes send no token.
_FORM_TYPES = b"text/plain", b"application/x-www-form-urlencoded", b"multipart/form-data"
_LONGEST_MESSAGE = 1000


class Refusal(Exception):
    """The answer to a request that is not carried out: an HTTP status, and the cause."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> JSONResponse:
        """The message under the key `error`, cut short since it may quote the request."""
        message = str(self)
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else None
        return JSONResponse({"error": message}, self.status, headers)


def too_large() -> Refusal:
    """The refusal of a body over the limit."""
    return Refusal(413, f"The body is larger than the limit of {MOST_BYTES:,} bytes.")


def is_loopback(host: str) -> bool:
    """Whether a name or an address is this machine's own. Nothing is looked up."""
    with suppress(ValueError):
        return host.lower() in ("127.0.0.1", "localhost") or ipaddress.ip_address(host).is_loopback
    return False


def token_for(host: str, given: str | bool | None) -> str | None:
    """The token that callers must send: the given one, or else the environment's.

    Raises:
        ConfigError: there is none, though `given` is True or other machines can reach `host`.
    """
    token = given if isinstance(given, str) else os.environ.get(TOKEN_VARIABLE) or None
    if token is None and (given or not is_loopback(host)):
        cause = "This server was set up with a token" if given else f"Others can reach {host!r}"
        raise ConfigError(
            f"{cause}, so callers must prove who they are. Put a secret in the environment "
            f"variable {TOKEN_VARIABLE}, such as the output of `openssl rand -hex 16`."
        )
    if token is not None and not (token and all("!" <= letter <= "~" for letter in token)):
        raise ConfigError("A token is one or more ASCII letters, digits or signs, with no spaces.")
    return token


class Guard:
    """Middleware that refuses a request by its headers, before any of its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(dict(scope["headers"]), scope["path"])
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check(self, headers: dict[bytes, bytes], path: str) -> None:
        host = headers.get(b"host", b"localhost")
        if self._token is None:
            # A page whose own name has been pointed at this machine still sends that name.
            name = host[1:].partition(b"]")[0] if host[:1] == b"[" else host.partition(b":")[0]
            if not is_loopback(name.decode("latin-1")):
                raise Refusal(403, "Without a token, the Host must be 127.0.0.1 or localhost.")
        elif path not in HEALTH_ROUTES:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                raise Refusal(401, "Send this server's token, as 'Authorization: Bearer TOKEN'.")
        if headers.get(b"origin", b"://" + host).partition(b"://")[2] != host:
            raise Refusal(403, "The request has the Origin of a web page, and pages may not call.")
        if headers.get(b"content-type", b"").lower().startswith(_FORM_TYPES):
            raise Refusal(415, "Send JSON, with the header 'Content-Type: application/json'.")
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refusal(415, "Send the body without compression.")
        if int(headers.get(b"content-length", 0)) > MOST_BYTES:
            raise too_large()
