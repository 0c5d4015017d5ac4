"""Moving a replay's state without a second copy of it.

The state passes through the engine, the learners and their feeds, so the two modes are set around
those calls and not given as arguments.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from rondo.maths.lazy import LazyArray

Steps = dict[object, Callable[[], None]]  # By the replay that each one loads.

_lending = ContextVar("lending", default=False)
_postponed: ContextVar[Steps | None] = ContextVar("postponed", default=None)


@contextmanager
def lending() -> Iterator[None]:
    """Inside, a replay's state holds views of its ring, which are valid until it next changes."""
    token = _lending.set(True)
    try:
        yield
    finally:
        _lending.reset(token)


def lent_or_copied(view: LazyArray) -> Any:
    """The view itself inside `lending`, and otherwise an array of its own."""
    return view if _lending.get() else np.array(view)


@contextmanager
def postponing() -> Iterator[Steps]:
    """Inside, a replay only checks a state that it is given, and lists the step that loads it. An
    overwritten ring cannot be put back, so the caller runs those after all else that may fail."""
    steps: Steps = {}
    token = _postponed.set(steps)
    try:
        yield steps
    finally:
        _postponed.reset(token)


def now_or_later(replay: object, step: Callable[[], None]) -> None:
    """Run the step, or inside `postponing` list it in place of the replay's earlier one."""
    if (steps := _postponed.get()) is None:
        step()
    else:
        steps[replay] = step


def cancel_postponed(replay: object) -> None:
    """Drop the step that is listed for the replay, if there is one."""
    (_postponed.get() or {}).pop(replay, None)
