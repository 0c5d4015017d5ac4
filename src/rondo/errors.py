"""The errors that users can cause, and how Rondo words them."""

import difflib
import logging
import traceback
from collections.abc import Iterable

# With no handler configured, Python prints this logger's warnings to stderr.
logger = logging.getLogger("rondo")


class RondoError(Exception):
    """Base of every error that a user's input can cause."""


class ConfigError(RondoError):
    """A setting or an argument is unknown, out of range, or at odds with another."""


class ConnectorError(ConfigError):
    """A connector raised, or does not fit the spaces around it."""


class UnreadableError(ConfigError):
    """Plain data does not describe a value."""


class EnvError(RondoError):
    """An environment raised, or broke the contract of its API."""


class EnvRaised(EnvError):
    """An environment raised. Unlike a broken contract, that may not happen to a new one."""


class CheckpointError(RondoError):
    """A checkpoint is missing, damaged or too new, or cannot be written."""


class IncompatibleError(ConfigError, CheckpointError):
    """The settings, spaces or code at hand do not fit what was trained or saved."""


class NumericalError(RondoError):
    """A loss or a gradient was not finite. It was not applied to the weights."""


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid name nearest to `name`, or lists the valid ones."""
    names = {str(option).lower(): option for option in valid}
    if not names:
        return "There are none to choose from."
    few = len(names) <= 12
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.6 if few else 0)
    if nearest:
        close = difflib.SequenceMatcher(None, str(name).lower(), nearest[0]).ratio() >= 0.6
        option = repr(names[nearest[0]])
        return f"Did you mean {option}?" if close else f"The nearest valid name is {option}."
    return f"Choose from {', '.join(map(repr, names.values()))}."


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def describe_with_place(error: BaseException) -> str:
    """For an error in users' code, whose traceback may be hidden or lie in another process."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} (at {place.filename}:{place.lineno})"
