"""From a path that a user gives to a checkpoint: a run folder means its latest sound one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rondo.checkpoint.paths import Location, Url, as_location
from rondo.checkpoint.run_lock import may_be_live
from rondo.checkpoint.run_record import has_numbered_checkpoint, numbered_checkpoints, read_record
from rondo.checkpoint.snapshots import snapshot_in_use, take_snapshot
from rondo.checkpoint.store import MANIFEST, Checkpoint, NewerFormat
from rondo.errors import CheckpointError, logger
from rondo.reporting.run_folder import BEST, CHECKPOINTS
from rondo.rllib_names import CHECKPOINT

_RLLIBS_FILES = "rllib_checkpoint.json", "class_and_ctor_args.pkl", "algorithm_state.pkl"
_ATTEMPTS_ON_A_LIVE_RUN = 20

PathLike = str | os.PathLike[str] | Url


def as_path(path: Any) -> Location:
    """The local path or URL that a string, a path or a Ray Tune `Checkpoint` names."""
    return as_location(path)


def returned_path(path: PathLike) -> str:
    """The path or URL as it was given, but usable as it is."""
    if isinstance(place := as_path(path), Url) or not isinstance(path, str | os.PathLike):
        return str(place)
    return os.path.expanduser(os.fspath(path))


def open_checkpoint(path: PathLike | Checkpoint, thorough: bool = True) -> Checkpoint:
    """The checkpoint at `path`, or the latest of the run there. One that is open is returned as it
    is. It stays readable while a live run goes on. `thorough=False` skips testing the replay."""
    if isinstance(path, Checkpoint):
        return path
    try:
        return _open(as_path(path), thorough)
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror or error}.") from None


def _open(folder: Location, thorough: bool) -> Checkpoint:
    if folder.name == MANIFEST:
        folder = folder.parent
    if (folder / MANIFEST).exists():
        runs = {_folder_above(folder), _folder_above(folder.resolve())}
        live = any(run is not None and may_be_live(run) for run in runs)
        return take_snapshot(folder, thorough) if live else Checkpoint(folder, thorough)
    if (pruned := snapshot_in_use(folder)) is not None:
        return pruned
    is_inside = folder.name == CHECKPOINTS and not (folder / CHECKPOINTS).is_dir()
    run = folder.parent if is_inside else folder
    live = may_be_live(run)
    for _ in range(_ATTEMPTS_ON_A_LIVE_RUN if live else 0):
        with suppress(CheckpointError):  # All that were listed may have been pruned since.
            if (checkpoint := _latest(run, thorough, live)) is not None:
                return checkpoint
    if (checkpoint := _latest(run, thorough, live)) is not None:
        return checkpoint
    if any((folder / name).exists() for name in _RLLIBS_FILES):
        raise CheckpointError(f"{folder} is a checkpoint of RLlib's. {CHECKPOINT[1]}.")
    if not folder.exists():
        raise CheckpointError(f"There is no checkpoint at {folder}: that path does not exist.")
    raise CheckpointError(
        f"{folder} is neither a checkpoint nor a run that has one: {folder / MANIFEST} is missing."
    )


def _latest(run: Location, thorough: bool, live: bool) -> Checkpoint | None:
    candidates = list(numbered_checkpoints(run).values())
    if not has_numbered_checkpoint(run) and (record := read_record(run)) is not None:
        if (run / BEST / MANIFEST).exists():
            candidates = [run / BEST]
        elif not record.saved:
            advice = "Try again later" if live else "Train in that folder again"
            raise CheckpointError(f"The run {run} has not saved a checkpoint yet. {advice}.")
    faults: list[CheckpointError] = []
    for candidate in reversed(candidates):
        try:
            checkpoint = (take_snapshot if live else Checkpoint)(candidate, thorough)
        except NewerFormat:
            raise
        except CheckpointError as fault:
            if not live or (candidate / MANIFEST).exists():  # Else it is being written or pruned.
                faults.append(fault)
            continue
        for skipped in faults:
            logger.warning("%s Falling back to the older checkpoint %s.", skipped, candidate)
        return checkpoint
    if faults:
        raise CheckpointError(
            f"The run {run} has no sound checkpoint. {' '.join(map(str, faults))}"
        )
    return None


def _folder_above(folder: Location) -> Location | None:
    """The folder that has this one as `best` or `checkpoints/N`. Links are not followed."""
    folder = folder if isinstance(folder, Url) else Path(os.path.abspath(folder))
    if folder.parent.name == CHECKPOINTS and folder.name.isdecimal():
        return folder.parent.parent
    return folder.parent if folder.name == BEST else None


def run_of(checkpoint: Checkpoint) -> Location | None:
    """The run folder through which the checkpoint was reached, if there is one."""
    run = _folder_above(checkpoint.folder)
    return None if run is None or read_record(run) is None else run.resolve()
