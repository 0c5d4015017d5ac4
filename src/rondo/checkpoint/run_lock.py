"""The lock that gives a run folder one writer. The system releases it when its process dies."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rondo.checkpoint.paths import Location, Url
from rondo.checkpoint.run_record import read_record
from rondo.errors import ConfigError
from rondo.reporting.run_folder import writing_to

_WAIT_SECONDS = 0.5  # A reader holds the lock for an instant, to see whether it is free.


def _lock_file(run: Location) -> Path:
    if isinstance(run, Url):  # It can only keep out the writers on this machine.
        key = hashlib.sha256(f"{Path.home()} {run}".encode()).hexdigest()[:16]
        return Path(tempfile.gettempdir(), f"rondo-{key}.lock")
    return run / ".rondo-run.lock"


@contextmanager
def locked(run: Location) -> Iterator[None]:
    """A block in which no other process or thread can write the run folder."""
    import filelock

    with writing_to(run):
        _lock_file(run).parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(_lock_file(run))
        try:
            lock.acquire(timeout=_WAIT_SECONDS)
        except filelock.Timeout:
            raise ConfigError(
                f"{run} is in use by a run that is still training, and is left as it is. Stop that "
                "run first, or choose a new folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(run: Location) -> bool:
    """Whether a writer holds the lock at this moment."""
    if not _lock_file(run).is_file():
        return False
    import filelock

    try:
        with filelock.FileLock(_lock_file(run), timeout=0):
            return False
    except OSError:  # A timeout, or a lock that this user may not try.
        return True


def may_be_live(run: Location) -> bool:
    """Whether a writer may replace or prune the run's checkpoints at any moment."""
    if isinstance(run, Url):
        return (record := read_record(run)) is not None and record.writer is not None
    return is_locked(run)
