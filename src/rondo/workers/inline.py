"""Workers that are objects in this very process. Nothing is copied, and no hang is noticed."""

import traceback
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rondo.workers.worker_loop import Failure


def finished(result: Any) -> Any:
    """What a call returns, once it has run to its end if it is a generator."""
    if not isinstance(result, Generator):
        return result
    try:
        while True:
            next(result)
    except StopIteration as end:
        return end.value


class InlineWorkers:
    """The interface of `Workers`, for objects in this process. Each call runs when submitted."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._answers: dict[int, Any] = {}

    @property
    def busy(self) -> Collection[int]:
        """The workers whose answers `poll` has yet to return."""
        return self._answers.keys()

    def start(self, recipes: Mapping[int, Any], timeout: float | None = None) -> None:
        """Make these objects, in place of any with their numbers."""
        for index, (make, arguments) in recipes.items():
            with suppress(Exception):  # It is replaced because it is broken.
                self._objects.pop(index).close()
            made = _result_or_failure(make, arguments)
            if not isinstance(made, Failure):
                self._objects[index], made = made, None
            self._answers[index] = made

    def submit(
        self,
        index: int,
        method: str,
        arguments: Sequence[Any],
        shared_refs: Sequence[Any] | None = None,
        timeout: float | None = None,
    ) -> None:
        """Call a method now, and keep its answer for `poll`."""
        arguments = arguments if shared_refs is None else [shared_refs, *arguments]
        self._answers[index] = _result_or_failure(getattr(self._objects[index], method), arguments)

    def share(self, value: object) -> Any:
        """The value itself, as nothing has to be packed."""
        return value

    def poll(self, timeout: float | None = None) -> dict[int, Any]:
        """The answers since the last call, by worker."""
        answers, self._answers = self._answers, {}
        return answers

    def close(self) -> None:
        """Close every object."""
        while self._objects:
            self._objects.popitem()[1].close()


def _result_or_failure(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    try:
        return finished(function(*arguments))
    except Exception as error:
        return Failure(error, traceback.format_exc())
