"""Waiting for dismissed workers to close their envs, however slowly, but not for stuck ones."""

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from rondo.errors import logger
from rondo.workers.guard import GRACE_SECONDS

CLOSE_SECONDS = 60.0  # Where no setting applies, as when the interpreter exits.
_QUIET_WAIT = 15.0  # Seconds before the user is told what the wait is for.

Worker = TypeVar("Worker")


def await_closing(
    workers: Mapping[int, Worker],
    has_begun: Callable[[Worker, float], bool],
    has_closed: Callable[[Worker, float], bool],
    role: str,
    timeout: float | None,
) -> list[Worker]:
    """The workers that closed within `timeout` seconds, with a warning if any did not.

    The two functions wait for one worker, for up to the seconds that they are given.
    """
    began, limit = time.monotonic(), math.inf if timeout is None else max(timeout, GRACE_SECONDS)

    def lagging(indices: set[int], test: Callable[[Worker, float], bool], until: float) -> set[int]:
        return {
            i for i in indices if not test(workers[i], max(0.0, began + until - time.monotonic()))
        }

    stuck = lagging(set(workers), has_begun, GRACE_SECONDS)
    slow = lagging(workers.keys() - stuck, has_closed, min(limit, _QUIET_WAIT))
    if slow and limit > _QUIET_WAIT:
        logger.warning("Waiting for %d %s(s) whose envs are slow to close.", len(slow), role)
        slow = lagging(slow, has_closed, limit)
    if stuck:
        logger.warning("Ending %d unresponsive %s(s), with nothing closed.", len(stuck), role)
    if slow:
        logger.warning(
            "Ending %d %s(s) whose envs did not close within %g s. If close() needs longer, raise "
            "sample_timeout_s and call stop().",
            len(slow),
            role,
            limit,
        )
    return [workers[index] for index in workers.keys() - stuck - slow]
