"""Finding the checkpoint that a path names. A run folder means its latest undamaged one."""

import os
from pathlib import Path

from rondo.checkpoint.paths import Location, Url, as_location
from rondo.checkpoint.run_lock import may_be_live
from rondo.checkpoint.run_record import has_numbered_checkpoint, numbered_checkpoints, read_record
from rondo.checkpoint.store import MANIFEST, Checkpoint, NewerFormat
from rondo.errors import CheckpointError, logger
from rondo.foreign_names import advice_on_idiom
from rondo.reporting.run_folder import BEST, CHECKPOINTS, PLAN_FILE

_RLLIBS_FILES = "rllib_checkpoint.json", "class_and_ctor_args.pkl", "algorithm_state.pkl"
_ATTEMPTS_ON_A_LIVE_RUN = 20

PathLike = str | os.PathLike[str]
as_path = as_location


def returned_path(path: PathLike | Url) -> str:
    """The path or URL as it was given, but usable as it is."""
    if isinstance(place := as_path(path), Url) or not isinstance(path, str | os.PathLike):
        return str(place)
    return os.path.expanduser(os.fspath(path))


def open_checkpoint(path: PathLike | Url | Checkpoint, thorough: bool = True) -> Checkpoint:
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
        return Checkpoint(folder, thorough)
    is_inside = folder.name == CHECKPOINTS and not (folder / CHECKPOINTS).is_dir()
    run = folder.parent if is_inside else folder
    for _ in range(_ATTEMPTS_ON_A_LIVE_RUN):
        listed = numbered_checkpoints(run)
        if (checkpoint := _latest(run, list(listed.values()), thorough)) is not None:
            return checkpoint
        if not listed:  # Otherwise, all that were listed have been pruned since.
            break
    if any((folder / name).exists() for name in _RLLIBS_FILES):
        raise CheckpointError(
            f"{folder} is a checkpoint of RLlib's. {advice_on_idiom('checkpoint')}"
        )
    if (folder / PLAN_FILE).exists():
        raise CheckpointError(f"{folder} is an experiment. Name one of the runs in it.")
    if not folder.exists():
        raise CheckpointError(f"There is no checkpoint at {folder}: that path does not exist.")
    raise CheckpointError(
        f"{folder} is neither a checkpoint nor a run that has one: {folder / MANIFEST} is missing."
    )


def _latest(run: Location, candidates: list[Location], thorough: bool) -> Checkpoint | None:
    if not has_numbered_checkpoint(run) and (record := read_record(run)) is not None:
        if (run / BEST / MANIFEST).exists():
            candidates = [run / BEST]
        elif not record.saved:
            advice = "Try again later" if may_be_live(run) else "Train in that folder again"
            raise CheckpointError(f"The run {run} has not saved a checkpoint yet. {advice}.")
    faults: list[CheckpointError] = []
    for candidate in reversed(candidates):
        try:
            checkpoint = Checkpoint(candidate, thorough)
        except NewerFormat:
            raise
        except CheckpointError as fault:
            # In a live run, one with no manifest is being written or pruned.
            if (candidate / MANIFEST).exists() or not may_be_live(run):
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


def run_of(checkpoint: Checkpoint) -> Location | None:
    """The run folder through which the checkpoint was reached, if there is one. A link within a
    run is not followed, so it never leads to an archive or to another run."""
    folder = checkpoint.folder
    folder = folder if isinstance(folder, Url) else Path(os.path.abspath(folder))
    is_numbered = folder.parent.name == CHECKPOINTS and folder.name.isdecimal()
    if not is_numbered and folder.name != BEST:
        return None
    run = folder.parent.parent if is_numbered else folder.parent
    return None if read_record(run) is None else run.resolve()
