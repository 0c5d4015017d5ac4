"""`rondo serve`: a checkpoint's policies behind HTTP."""

import rondo.web  # noqa: F401  First, since it names the extra that is missing.
from rondo.serving.server import open_server

__all__ = ["open_server"]
