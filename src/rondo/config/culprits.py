"""Which entries of a file cause an error. They are found by trying each alone, so that the code
which checks settings needs to know nothing of files."""

import logging
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from rondo.config.yaml_values import KeyPath
from rondo.errors import ConfigError, logger

CONTEXT = ("algorithm", "encoder")  # These decide which other keys are valid.
_MOST_TRIALS = 500


def find_culprits(
    settings: dict[Any, Any], check: Callable[[Any], object], message: str
) -> dict[str, KeyPath]:
    """For each part of `message`, the innermost entry that makes `check` raise it."""
    found: dict[str, KeyPath] = {}
    trials = iter(range(_MOST_TRIALS))

    def complaint(part: Any) -> str | None:
        try:
            check(part)
        except ConfigError as error:
            return str(error) if str(error) in message else None
        return None

    def search(value: Any, path: KeyPath) -> bool:
        """Whether any entry of `value` is to blame."""
        keys: list[Any] = list(range(len(value))) if isinstance(value, list) else []
        if isinstance(value, dict):
            keys = sorted(value, key=lambda key: key not in CONTEXT)
        any_found = False
        for key, _ in zip(keys, trials, strict=False):
            if (cause := complaint(_only(settings, (*path, key)))) and cause not in found:
                any_found = True
                if not search(value[key], (*path, key)):
                    found[cause] = (*path, key)
        return any_found

    def mute(record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(mute)  # Each trial would repeat the warnings of the first.
    try:
        if complaint({}) is None and not search(settings, ()) and (cause := complaint(settings)):
            # It takes several entries together, so the one that completes the mistake is named.
            entries = list(settings.items())
            first = bisect_left(
                range(len(entries)),
                True,
                key=lambda at: complaint(dict(entries[: at + 1])) == cause,
            )
            found[cause] = (entries[first][0],)
    finally:
        logger.removeFilter(mute)
    return found


def _only(value: Any, path: KeyPath) -> Any:
    if not path:
        return value
    entry = _only(value[path[0]], path[1:])
    if isinstance(value, list):
        return [entry]
    return {key: value[key] for key in CONTEXT if key in value} | {path[0]: entry}
