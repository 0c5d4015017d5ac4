"""Private copies of a live run's checkpoints, which its writer cannot prune or replace."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from rondo.checkpoint.paths import Location
from rondo.checkpoint.store import MANIFEST, Checkpoint
from rondo.errors import CheckpointError

_ATTEMPTS = 20
_in_use: "weakref.WeakValueDictionary[Location, _Snapshot]" = weakref.WeakValueDictionary()


class _Snapshot:
    """A `Checkpoint` that is known by its original `folder`, and is read from a copy."""

    def __init__(self, folder: Location, thorough: bool) -> None:
        copy = Path(tempfile.mkdtemp(prefix="rondo-reading-"))
        weakref.finalize(self, shutil.rmtree, copy, ignore_errors=True)
        manifest = (folder / MANIFEST).read_bytes()
        (copy / MANIFEST).write_bytes(manifest)
        files = [path for path in folder.iterdir() if f'"{path.name}"'.encode() in manifest]
        for path in sorted(files, key=_is_replay):  # The one that takes long comes last.
            _copy(path, copy / path.name, contents=thorough or not _is_replay(path))
        self.folder, self._checkpoint = folder, Checkpoint(copy, thorough)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Checkpoint  # For isinstance.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._checkpoint, name)

    def __contains__(self, part: str) -> bool:
        return part in self._checkpoint


def _is_replay(path: Location) -> bool:
    return path.name.startswith("replay-") and path.name.endswith(".safetensors")


def _copy(source: Location, target: Path, contents: bool) -> None:
    if isinstance(source, Path):
        with suppress(OSError):
            os.link(source.resolve(), target)
            return
    with source.open("rb") as original, target.open("wb") as copy:
        if contents:
            shutil.copyfileobj(original, copy, 2**20)
        else:
            copy.truncate(source.stat().st_size)  # Only its size will be looked at.


def take_snapshot(folder: Location, thorough: bool) -> Checkpoint:
    """The checkpoint as it is now, whatever becomes of `folder`. Without `thorough`, its replay
    cannot be read."""
    for _ in range(_ATTEMPTS):
        manifest = _manifest(folder)
        try:
            snapshot = _in_use[folder.resolve()] = _Snapshot(folder, thorough)
            return cast(Checkpoint, snapshot)
        except (OSError, CheckpointError):
            if manifest is None or _manifest(folder) == manifest:
                break
    return Checkpoint(folder, thorough)  # Its errors name the original files.


def snapshot_in_use(folder: Location) -> Checkpoint | None:
    """The snapshot that this process is still reading, for code that asks again by path."""
    return cast(Checkpoint | None, _in_use.get(folder.resolve()))


def _manifest(folder: Location) -> bytes | None:
    with suppress(OSError):
        if (folder / MANIFEST).is_file():
            return (folder / MANIFEST).read_bytes()
    return None
