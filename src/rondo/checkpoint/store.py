"""A checkpoint's folder: a manifest, and for each part a JSON file and its arrays' safetensors.

Data files get fresh names and are synced. One `os.replace` of the manifest then commits them, and
only after that do the old ones go. So the folder always holds one whole checkpoint, or none.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rondo.checkpoint.bounds import check_manifest, check_policies, require_shallow
from rondo.checkpoint.paths import Location, Url
from rondo.errors import CheckpointError, RondoError, UnreadableError, describe

FORMAT_VERSION = 1
MANIFEST = "rondo-checkpoint.json"
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{16}\.(json|safetensors|tmp)")
_LARGEST_MANIFEST = 2**24

Arrays = dict[str, np.ndarray[Any, Any]]
Part = tuple[Any, Arrays]  # Plain data, and the arrays that it refers to.


class NewerFormat(CheckpointError):
    """A sound checkpoint from a later Rondo. It is no damage to fall back from."""


def write_checkpoint(folder: Location, kind: str, summary: Any, parts: Mapping[str, Part]) -> None:
    """Save `parts` as the folder's checkpoint. If that fails, any that was there stays."""
    token, written = secrets.token_hex(8), list[Any]()

    def put(name: str, pieces: Iterable[bytes | memoryview]) -> dict[str, Any]:
        written.append(path := folder / name)
        digest, size = hashlib.sha256(), 0
        with path.open("wb") as file:
            for piece in pieces:
                file.write(piece)
                digest.update(piece)
                size += len(piece)
            if isinstance(path, Path):
                file.flush()
                os.fsync(file.fileno())
        return {"file": name, "bytes": size, "sha256": digest.hexdigest()}

    manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "kind": kind, "summary": summary}
    try:
        _require_ours(folder)
        folder.mkdir(parents=True, exist_ok=True)
        manifest["parts"] = {}
        for name, (data, arrays) in parts.items():
            # safetensors would silently write the wrong values for a strided array.
            packed = {key: np.asarray(array, order="C") for key, array in arrays.items()}
            text = json.dumps(data, allow_nan=False).encode()
            files = manifest["parts"][name] = {"data": put(f"{name}-{token}.json", [text])}
            if packed:
                files["arrays"] = put(
                    f"{name}-{token}.safetensors", [safetensors.numpy.save(packed)]
                )
        manifest["sha256"] = _checksum(manifest)
        put(f"manifest-{token}.tmp", [json.dumps(manifest, indent=1, allow_nan=False).encode()])
        _sync(folder)
    except BaseException as error:
        _remove(written)
        if isinstance(error, OSError):
            raise _unsaved(folder, error, "Any checkpoint that was there is untouched.") from error
        raise
    try:
        written[-1].replace(folder / MANIFEST)
    except OSError as error:
        if isinstance(folder, Url):  # The store may have acted, and only its answer been lost.
            raise _unsaved(folder, error, "It holds what it did, or the new checkpoint.") from error
        _remove(written)
        raise _unsaved(folder, error, "Any checkpoint that was there is untouched.") from error
    _sync(folder)
    with suppress(OSError):
        _remove([path for path in _own_files(folder) if path not in written])


def _unsaved(folder: Location, error: OSError, outcome: str) -> CheckpointError:
    return CheckpointError(f"Cannot save to {folder}: {error.strerror or error}. {outcome}")


def delete_checkpoint(folder: Location) -> None:
    """Delete a checkpoint's own files, and the folder if that empties it."""
    _remove([folder / MANIFEST, *_own_files(folder)])
    with suppress(OSError):
        folder.rmdir()


def _require_ours(folder: Location) -> None:
    if folder.exists() and not folder.is_dir():
        raise CheckpointError(f"{folder} is a file, and a checkpoint is a folder. Choose another.")
    if folder.is_dir() and not (folder / MANIFEST).exists():
        names = (path.name for path in folder.iterdir())
        if foreign := sorted(
            n for n in names if not n.startswith(".") and not _OWN_FILE.fullmatch(n)
        ):
            raise CheckpointError(
                f"{folder} holds other things than a checkpoint, such as {foreign[0]}, and is left "
                "as it is. Save to a new folder, or over a checkpoint."
            )


def _own_files(folder: Location) -> list[Location]:
    return [path for path in folder.iterdir() if _OWN_FILE.fullmatch(path.name)]


def _remove(paths: list[Location]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _sync(folder: Location) -> None:
    if isinstance(folder, Url):
        return
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum(manifest: Mapping[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(
        json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()


@contextmanager
def reading(path: Location) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file is that file's fault."""
    try:
        yield
    except UnreadableError as error:
        raise CheckpointError(f"{path} is damaged. {error}") from error
    except RondoError:
        raise
    except FileNotFoundError:
        raise CheckpointError(f"{path} is missing.") from None
    except Exception as error:
        raise CheckpointError(f"{path} is damaged ({describe(error)}).") from error


class Checkpoint:
    """Opening one checks its manifest and every file's size and checksum. With `thorough=False`
    the replay, which can be gigabytes, has its checksum tested only if it is read."""

    def __init__(self, folder: Location, thorough: bool = True) -> None:
        self.folder, path = folder, folder / MANIFEST
        with reading(path):
            if path.stat().st_size > _LARGEST_MANIFEST:
                raise ValueError("it is far too large")
            if not path.is_file():  # Reading a pipe would never end.
                raise ValueError("it is not a file")
            require_shallow(manifest := json.loads(path.read_bytes()))
            self.format_version = manifest["format_version"]
            if self.format_version > FORMAT_VERSION:
                intact = manifest.get("sha256") == _checksum(manifest)
                raise (NewerFormat if intact else CheckpointError)(
                    f"{path} has format version {self.format_version}, and this Rondo reads up to "
                    f"{FORMAT_VERSION}. Upgrade Rondo to open it."
                )
            if manifest["sha256"] != _checksum(manifest):
                raise ValueError("its checksum does not match")
            check_manifest(manifest)
            self.kind, self.summary = manifest["kind"], dict(manifest["summary"])
            self._parts = {name: dict(files) for name, files in manifest["parts"].items()}
            self._verified: set[str] = set()
            for name, entries in self._parts.items():
                for entry in entries.values():
                    self._verify(entry, thorough or name != "replay")

    def _verify(self, entry: Mapping[str, Any], contents: bool) -> Location:
        if not _OWN_FILE.fullmatch(entry["file"]):
            raise ValueError(f"it names the file {entry['file']!r}")
        path = self.folder / str(entry["file"])
        with reading(path):
            if not path.exists():
                raise FileNotFoundError
            if not path.is_file() or path.stat().st_size != entry["bytes"]:
                raise ValueError(f"it has {path.stat().st_size} bytes, not {entry['bytes']}")
            if contents and path.name not in self._verified:
                digest = hashlib.sha256()
                with path.open("rb") as file:
                    while piece := file.read(2**20):
                        digest.update(piece)
                if digest.hexdigest() != entry["sha256"]:
                    raise ValueError("its checksum does not match")
                self._verified.add(path.name)
        return path

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    @property
    def size(self) -> int:
        return sum(entry["bytes"] for entries in self._parts.values() for entry in entries.values())

    def path_of(self, part: str) -> Location:
        if part not in self:
            raise CheckpointError(
                f"{self.folder} has no {part}: it holds one policy, not a run. Open it with "
                "Policy.from_checkpoint, or train it with PolicySpec(checkpoint=...)."
            )
        with reading(self.folder / MANIFEST):
            return self._verify(self._parts[part]["data"], True)

    def data(self, part: str) -> Any:
        with reading(path := self.path_of(part)):
            require_shallow(data := json.loads(path.read_bytes()))
            if part == "policies":
                check_policies(data)
            return data

    def arrays(self, part: str) -> Arrays:
        """safetensors checks the sizes in its header against the file before it allocates."""
        if "arrays" not in self._parts[part]:
            return {}
        with reading(path := self._verify(self._parts[part]["arrays"], True)):
            if isinstance(path, Url):
                return dict(safetensors.numpy.load(path.read_bytes()))
            return dict(safetensors.numpy.load_file(path))
