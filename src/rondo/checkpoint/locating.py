"""From a path that a user gives to a checkpoint: a run folder means its latest sound one."""

import os
from pathlib import Path
from typing import Any

from rondo.checkpoint.store import MANIFEST, Checkpoint, NewerFormat
from rondo.errors import CheckpointError, logger
from rondo.rllib_names import CHECKPOINT

_RLLIBS_FILES = "rllib_checkpoint.json", "class_and_ctor_args.pkl", "algorithm_state.pkl"
CHECKPOINTS, BEST = "checkpoints", "best"

PathLike = str | os.PathLike[str]


def as_path(path: Any) -> Path:
    if getattr(getattr(path, "filesystem", None), "type_name", None) == "local":
        path = path.path  # Ray Tune's Checkpoint.
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise CheckpointError(f"A checkpoint is named by a folder's path, not by {path!r}.")
    return Path(os.path.expanduser(path))


def returned_path(path: PathLike) -> str:
    """The path as it was given, but usable as it is."""
    return os.path.expanduser(os.fspath(path))


def numbered_checkpoints(run: Path) -> dict[int, Path]:
    """A run's checkpoint folders by iteration, oldest first, be they whole or not."""
    folder = run / CHECKPOINTS
    found = folder.iterdir() if folder.is_dir() else ()
    return dict(sorted((int(p.name), p) for p in found if p.name.isdecimal() and p.is_dir()))


def open_checkpoint(path: PathLike, thorough: bool = True) -> Checkpoint:
    try:
        return _open(as_path(path), thorough)
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None


def _open(folder: Path, thorough: bool) -> Checkpoint:
    if folder.name == MANIFEST:
        folder = folder.parent
    if (folder / MANIFEST).exists():
        return Checkpoint(folder, thorough)
    run = (
        folder.parent
        if folder.name == CHECKPOINTS and not (folder / CHECKPOINTS).is_dir()
        else folder
    )
    faults: list[CheckpointError] = []
    for candidate in reversed(numbered_checkpoints(run).values()):
        try:
            checkpoint = Checkpoint(candidate, thorough)
        except NewerFormat:
            raise
        except CheckpointError as fault:
            faults.append(fault)
            continue
        for skipped in faults:
            logger.warning("%s Falling back to the older checkpoint %s.", skipped, candidate)
        return checkpoint
    if faults:
        raise CheckpointError(
            f"The run {run} has no sound checkpoint. {' '.join(map(str, faults))}"
        )
    if any((folder / name).exists() for name in _RLLIBS_FILES):
        raise CheckpointError(f"{folder} is a checkpoint of RLlib's. {CHECKPOINT[1]}.")
    if not folder.exists():
        raise CheckpointError(f"There is no checkpoint at {folder}: that path does not exist.")
    raise CheckpointError(
        f"{folder} is neither a checkpoint nor a run that has one: {folder / MANIFEST} is missing."
    )


def run_of(checkpoint: Checkpoint) -> Path | None:
    """The run folder of which it is one of the numbered checkpoints."""
    folder = checkpoint.folder.resolve()
    numbered = folder.parent.name == CHECKPOINTS and folder.name.isdecimal()
    return folder.parent.parent if numbered else None
