"""The signatures of users' functions and classes."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, for code whose annotations may name what only type checkers import.
    From Python 3.14 on, reading a signature would evaluate those names."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
