"""The errors that users can cause, and how Rondo words them."""

import difflib
import logging
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

# With no handler configured, Python prints this logger's warnings to stderr.
logger = logging.getLogger("rondo")


class RondoError(Exception):
    """Base of every error that a user's input can cause."""


class Problem(NamedTuple):
    """One mistake: the keys that lead to the setting at fault, if known, and what is wrong."""

    key: tuple[Any, ...]
    message: str


class ConfigError(RondoError):
    """A setting or an argument is unknown, out of range, or at odds with another.

    `problems` lists each mistake with its key path, such as `("model_config", "use_lstm")`.
    """

    def __init__(self, *args: object, key: Iterable[Any] = ()) -> None:
        super().__init__(*args)
        self.problems = [Problem(tuple(key), str(self))]

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Self:
        """One error for several mistakes, with a line for each."""
        problems = list(dict.fromkeys(problems))
        error = cls("\n".join(problem.message for problem in problems))
        error.problems = problems
        return error


class ConnectorError(ConfigError):
    """A connector raised, or does not fit the spaces around it."""


class UnreadableError(ConfigError):
    """Plain data does not describe a value."""


class EnvError(RondoError):
    """An environment raised, or broke the contract of its API."""


class EnvRaised(EnvError):
    """An environment raised. Unlike a broken contract, this may not recur in a new instance."""


class CheckpointError(RondoError):
    """A checkpoint is missing, damaged or too new, or cannot be written."""


class IncompatibleError(ConfigError, CheckpointError):
    """The settings, spaces or code at hand do not fit what was trained or saved."""


class NumericalError(RondoError):
    """A loss or a gradient was not finite. It was not applied to the weights."""


@contextmanager
def about_key(*path: Any) -> Iterator[None]:
    """Put `path` before the key paths of any ConfigError inside."""
    try:
        yield
    except ConfigError as error:
        error.problems = [Problem((*path, *key), message) for key, message in error.problems]
        raise


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid name that was probably meant, or lists them if few."""
    names = {str(option).lower(): option for option in valid}
    if not names:
        return "There are none to choose from."
    given = str(name).lower()
    for option in difflib.get_close_matches(given, names, n=10, cutoff=0.5):
        if _is_close(given, option):
            return f"Did you mean {names[option]!r}?"
    if len(names) > 12:
        return "No valid name is close to it."
    return f"Choose from {', '.join(map(repr, names.values()))}."


def _is_close(given: str, option: str) -> bool:
    """Whether it is the option with a letter or two mistyped, or with words left out or moved."""
    words, option_words = re.findall(r"[^\W_]+", given), re.findall(r"[^\W_]+", option)
    if words and set(words) <= set(option_words) and (words[1:] or words[0] == option_words[0]):
        return True
    if len(given) >= 8 and option.startswith(given) and len(option) - len(given) <= 3:
        return True  # An ending such as "ing" is missing.
    matcher = difflib.SequenceMatcher(None, "".join(words), "".join(option_words))
    edits = sum(
        max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in matcher.get_opcodes() if tag != "equal"
    )
    is_one_slip = edits < 2 or sorted(given) == sorted(option)  # A swap counts as two edits.
    return edits <= 2 and matcher.ratio() >= (0.6 if is_one_slip else 0.75)


def printable(text: str) -> str:
    """The text with its control codes spelt out, so that a terminal shows it as it is."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def describe(error: BaseException) -> str:
    """An exception's type and message."""
    return f"{type(error).__name__}: {error}"


def describe_with_place(error: BaseException) -> str:
    """An exception with its file and line, for one whose traceback may be hidden or remote.

    The place is in the user's code if that took part, or else in an installed package, such as an
    env's. Rondo, Python and the array libraries come last, since the mistake is seldom theirs.
    """
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return describe(error)
    place = max(reversed(frames), key=lambda frame: _blame_rank(frame.filename))
    return f"{describe(error)} (at {place.filename}:{place.lineno})"


def users_place(error: BaseException) -> str | None:
    """The innermost `file:line` of a traceback that is in the user's code, if any is."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _blame_rank(frame.filename) == _USER:
            return f"{frame.filename}:{frame.lineno}"
    return None


_FRAMEWORK, _INSTALLED, _USER = range(3)


def _blame_rank(filename: str) -> int:
    """The kind of code in a file, ranked by how likely it is to have caused an error."""
    path = Path(filename)
    if path.is_relative_to(Path(__file__).parent):
        return _FRAMEWORK
    for folder, package in zip(path.parts, path.parts[1:], strict=False):
        if folder in ("site-packages", "dist-packages"):
            return _FRAMEWORK if package in ("numpy", "torch", "numba") else _INSTALLED
    # Compiled extensions name sources that are not there, and dataclasses make "<string>".
    is_generated = filename.startswith(("<frozen", "<string>")) or path.suffix in (".pyx", ".pxd")
    return _FRAMEWORK if is_generated or path.is_relative_to(Path(os.__file__).parent) else _USER
