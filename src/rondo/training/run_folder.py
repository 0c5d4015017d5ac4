"""Taking a run folder for writing, and deleting or replacing only what `fit` wrote in it."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rondo.checkpoint.paths import Location, Url
from rondo.checkpoint.run_lock import is_locked, locked
from rondo.checkpoint.run_record import (
    RunRecord,
    checkpoint_name,
    has_numbered_checkpoint,
    numbered_checkpoints,
    read_record,
)
from rondo.checkpoint.store import (
    MANIFEST,
    Checkpoint,
    NewerFormat,
    delete_checkpoint,
    remove_leftovers,
)
from rondo.errors import CheckpointError, ConfigError, logger
from rondo.reporting.run_folder import (
    BEST,
    CHECKPOINTS,
    CONFIG_FILE,
    METRICS_FILE,
    PLAN_FILE,
    PREVIOUS_BEST,
    is_link,
    replace_file,
    writing_to,
)

_OWNER_FILE = ".rondo-run"  # In a linked checkpoints/: the path of the run that writes there.


@dataclass
class Lineage:
    """Where an algorithm's history is kept, up to `iteration`: in the run folder that holds the
    `checkpoint` it was restored from, or in the one with `run_id` that it last wrote."""

    iteration: int = 0
    checkpoint: Location | None = None
    run_id: str | None = None

    def lacks(self, iteration: int) -> bool:
        """Whether there is such a history, and it ends before `iteration`."""
        return iteration > self.iteration and (self.checkpoint or self.run_id) is not None

    def continues(self, run: Location, record: RunRecord) -> bool:
        """Whether this run folder holds that history."""
        if self.checkpoint is None:
            return self.run_id == record.id
        numbered = numbered_checkpoints(run).values()
        places = numbered if has_numbered_checkpoint(run) else [run / BEST]
        return any(place.resolve() == self.checkpoint for place in places)


def require_writable(run: Location, lineage: Lineage) -> None:
    """Raise what `claim` would, and change nothing."""
    with writing_to(run):
        if is_locked(run):
            with locked(run):  # It waits for a reader that was only trying the lock.
                pass
        _record_to_go_on_with(run, lineage)


@contextmanager
def claim(run: Location, lineage: Lineage) -> Iterator["RunFolder"]:
    """The folder, locked and ready to go on from `lineage` or to start a new run."""
    require_writable(run, lineage)  # So that a refused folder gets no lock file.
    with locked(run):
        with writing_to(run):
            record = _record_to_go_on_with(run, lineage)
            # The working folder may change while the run goes on.
            folder = RunFolder(run.resolve(), record or RunRecord())
            folder.start(lineage.iteration if record else None)
        try:
            yield folder
        finally:
            folder.release()


def _record_to_go_on_with(run: Location, lineage: Lineage) -> RunRecord | None:
    """The record of the run that is continued, or None for a new run. Raises if it is neither."""
    record = read_record(run)
    _require_unshared_checkpoints(run)
    if record is not None and lineage.continues(run, record):
        for number, folder in numbered_checkpoints(run).items():
            if number > lineage.iteration and _is_sound(folder):
                raise ConfigError(
                    f"{run} has gone further than iteration {lineage.iteration}, and is left as it "
                    "is. Resume from its latest checkpoint, or choose a new folder."
                )
        return record
    if record is None:
        if (run / PLAN_FILE).exists():
            raise ConfigError(
                f"{run} holds an experiment, which is left as it is. Resume it, or choose a new "
                "folder."
            )
        for name in CONFIG_FILE, METRICS_FILE, BEST, CHECKPOINTS:
            if _is_taken(run / name) and not (name == CHECKPOINTS and _is_empty(run / name)):
                raise ConfigError(
                    f"{run} already holds a run's file or folder, {name}, that Rondo cannot tell "
                    "it wrote, and is left as it is. Choose a new folder."
                )
    elif record.saved or has_numbered_checkpoint(run) or (run / BEST / MANIFEST).exists():
        raise ConfigError(
            f"{run} already holds a run, which is left as it is. Resume it, or choose a new folder."
        )
    return None


def _require_unshared_checkpoints(run: Location) -> None:
    if isinstance(run, Url) or not is_link(run / CHECKPOINTS):
        return
    target = (run / CHECKPOINTS).resolve()
    if not target.is_dir():
        raise ConfigError(f"{run / CHECKPOINTS} links to {target}, which is not a folder.")
    others = [target.parent]
    with suppress(FileNotFoundError):
        others.append(Path(os.fsdecode((target / _OWNER_FILE).read_bytes())))
    for other in others:
        if other.resolve() == run.resolve() or (other / CHECKPOINTS).resolve() != target:
            continue
        if read_record(other) is not None:
            raise ConfigError(
                f"{run / CHECKPOINTS} links to the checkpoints of another run, {other}. Both are "
                "left as they are. Copy the checkpoints, or choose a new folder."
            )


def _is_taken(path: Location) -> bool:
    return path.exists() or is_link(path)


def _is_empty(folder: Location) -> bool:
    if not folder.is_dir():
        return False
    return all(path.name[0] == "." or path.name == "lost+found" for path in folder.iterdir())


def _has_arrays(folder: Location) -> bool:
    return folder.is_dir() and any(path.name.endswith(".safetensors") for path in folder.iterdir())


def _is_sound(folder: Location) -> bool:
    try:
        Checkpoint(folder)
    except CheckpointError as fault:
        return isinstance(fault, NewerFormat)
    return True


class RunFolder:
    """A run folder that this process has locked. Checkpoints go by their paths within it."""

    def __init__(self, path: Location, record: RunRecord) -> None:
        self.path, self.record = path, record
        self.resumed = False

    def start(self, iteration: int | None) -> None:
        """Mark the folder, and clear away what a stop has left after `iteration`, or with None
        after a start that came to no checkpoint."""
        self.resumed = iteration is not None
        if not self.resumed:
            self.record.written = (read_record(self.path) or self.record).written
        self.record.writer = secrets.token_hex(8) if isinstance(self.path, Url) else None
        self.record.write(self.path)
        if is_link(self.path / CHECKPOINTS):
            replace_file(self.path / CHECKPOINTS / _OWNER_FILE, os.fsencode(str(self.path)))
        later = [
            checkpoint_name(n) for n in numbered_checkpoints(self.path) if n > (iteration or 0)
        ]
        for name in filter(self._owns, list(self.record.written)):
            if not (folder := self.path / name).is_dir():
                continue
            if not (folder / MANIFEST).exists():
                delete_checkpoint(folder)
            elif name in later:
                _set_aside(folder, "damaged")
            else:
                remove_leftovers(folder)
        self.record.written = [name for name in self.record.written if (self.path / name).exists()]
        self.write_record()

    def _owns(self, name: str) -> bool:
        """Whether `fit` wrote this checkpoint. The record may have been edited, so a name that
        leads anywhere but to a checkpoint's usual place does not count."""
        parent, _, number = name.partition("/")
        in_place = name in (BEST, PREVIOUS_BEST) or (parent == CHECKPOINTS and number.isdecimal())
        return in_place and name in self.record.written and not is_link(self.path / name)

    def require_held(self) -> None:
        """At a URL, raise if a writer on another machine has taken the folder over."""
        if isinstance(self.path, Url):
            with writing_to(self.path):
                stored = read_record(self.path)
            if stored is not None and stored.writer != self.record.writer:
                raise ConfigError(
                    f"Another writer has taken {self.path} over, so this one stops. To keep what "
                    "it has learnt, save it elsewhere."
                )

    def write_record(self) -> None:
        """Store `record` as it is now."""
        self.require_held()
        self.record.write(self.path)

    def needs_save(self, name: str, outdated: bool) -> bool:
        """Whether to save under this name. A sound checkpoint that a callback put there will do."""
        with writing_to(folder := self.path / name):
            if not (folder / MANIFEST).exists():
                return True
            return outdated if self._owns(name) else not _is_sound(folder)

    def save(self, name: str, write: Callable[[Location], object]) -> None:
        """Have `write` save a checkpoint. Whatever else has that name is first moved aside."""
        folder = self.path / name
        with writing_to(folder):
            if not self._owns(name):
                if _is_taken(folder):
                    _set_aside(folder, "kept")
                self.record.written = sorted({*self.record.written, name})
        self.write_record()  # First, so that what a kill leaves is known to be ours.
        write(folder)
        if not self.record.saved:
            self.record.saved = True
            self.write_record()

    def copy(self, source: str, name: str) -> None:
        """Save a copy of one of the run's checkpoints under another name."""
        self.save(name, lambda folder: _copy_files(self.path / source, folder))
        remove_leftovers(self.path / name)

    def prune(self, keep: int) -> None:
        """Delete all but the latest `keep` of the numbered checkpoints that `fit` wrote."""
        with writing_to(self.path / CHECKPOINTS):
            names = map(checkpoint_name, numbered_checkpoints(self.path))
            old = [name for name in names if self._owns(name) and (self.path / name).is_dir()]
            if old := old[:-keep]:
                self.require_held()
                for name in old:
                    delete_checkpoint(self.path / name)
                    # Windows keeps the files that a reader has open, until the next try.
                    if not _has_arrays(self.path / name):
                        self.record.written.remove(name)
                self.write_record()

    def release(self) -> None:
        """At a URL, tell readers that the run is no longer live."""
        if isinstance(self.path, Url):
            with suppress(ConfigError):
                self.require_held()
                self.record.writer = None
                self.record.write(self.path)


def _copy_files(source: Location, target: Location) -> None:
    """The manifest goes last, so the target holds one whole checkpoint or none."""
    with writing_to(target):
        paths: list[Location] = list(source.iterdir())
        for path in sorted(paths, key=lambda path: path.name == MANIFEST):
            if path.is_file():
                replace_file(target / path.name, path.read_bytes())
            elif not is_link(path):  # An overridden `save` may have added a folder.
                _copy_files(path, target / path.name)


def _set_aside(folder: Location, reason: str) -> None:
    aside = folder.parent / f"{reason}-{folder.name}-{time.time_ns()}"
    if isinstance(folder, Path) and isinstance(aside, Path):
        folder.rename(aside)
    elif isinstance(folder, Url) and isinstance(aside, Url):
        folder.filesystem.mv(folder.path, aside.path, recursive=True)
    logger.warning("%s is in the way of a new checkpoint, and is now %s.", folder, aside.name)
