"""`rondo serve`: a checkpoint's policies behind HTTP."""

from rondo.serving.server import open_server

__all__ = ["open_server"]
