"""A checkpoint's folder: a manifest, and for each part a JSON file and its arrays' safetensors.

Data files get fresh names and are synced. One `os.replace` of the manifest then commits them, and
only after that do the old ones go. So the folder always holds one whole checkpoint, or none.
"""

import hashlib
import json
import os
import re
import secrets
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

from rondo.checkpoint.bounds import check_manifest, check_policies, require_shallow
from rondo.checkpoint.paths import Location, Url
from rondo.checkpoint.tensors import decode_lazily, encode, size_of
from rondo.errors import CheckpointError, RondoError, UnreadableError, describe
from rondo.maths.lazy import PIECE_BYTES

FORMAT_VERSION = 2  # The latest. Each checkpoint declares the earliest version that can use it.
MANIFEST = "rondo-checkpoint.json"
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{16}\.(json|safetensors|tmp)")
_LARGEST_MANIFEST = 2**24
_ATTEMPTS = 5  # At opening a checkpoint that is being saved over.

Arrays = dict[str, np.ndarray[Any, Any]]
Part = tuple[Any, Arrays]  # Plain data, and the arrays that it refers to.


class NewerFormat(CheckpointError):
    """An intact checkpoint from a later Rondo. Unlike damage, it causes no fallback."""


def write_checkpoint(
    folder: Location, kind: str, summary: Any, parts: Mapping[str, Part], version: int = 1
) -> None:
    """Save `parts` as the folder's checkpoint. If that fails, any that was there stays."""
    token = secrets.token_hex(8)
    written: list[Any] = []

    def put(name: str, pieces: Iterable[bytes], size_hint: int = 0) -> dict[str, Any]:
        written.append(path := folder / name)
        digest, size = hashlib.sha256(), 0
        with path.open("wb", size_hint) if isinstance(path, Url) else path.open("xb") as file:
            for piece in pieces:
                file.write(piece)
                digest.update(piece)
                size += len(piece)
            if isinstance(path, Path):
                file.flush()
                os.fsync(file.fileno())
        return {"file": name, "bytes": size, "sha256": digest.hexdigest()}

    manifest: dict[str, Any] = {"format_version": version, "kind": kind, "summary": summary}
    try:
        _require_safe_to_write(folder)
        folder.mkdir(parents=True, exist_ok=True)
        manifest["parts"] = {}
        for name, (data, arrays) in parts.items():
            text = json.dumps(data, allow_nan=False).encode()
            files = manifest["parts"][name] = {"data": put(f"{name}-{token}.json", [text])}
            if arrays:
                files["arrays"] = put(
                    f"{name}-{token}.safetensors", encode(arrays), size_of(arrays)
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


def remove_leftovers(folder: Location) -> None:
    """Delete the files of saves that were killed. Nobody may be saving to the folder meanwhile."""
    with suppress(CheckpointError, OSError), reading(folder):
        named: set[str] = set()
        if (folder / MANIFEST).exists():
            manifest = json.loads(_read_manifest(folder))
            if (
                manifest["sha256"] != _checksum(manifest)
                or manifest["format_version"] > FORMAT_VERSION
            ):
                return
            named = {f["file"] for files in manifest["parts"].values() for f in files.values()}
        _remove([path for path in _own_files(folder) if path.name not in named])


def _require_safe_to_write(folder: Location) -> None:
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
    """A block that reports a failure to parse `path` as a CheckpointError that names the file."""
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


def _read_manifest(folder: Location) -> bytes:
    with reading(path := folder / MANIFEST):
        if path.stat().st_size > _LARGEST_MANIFEST:
            raise ValueError("it is far too large")
        if not path.is_file():  # Reading a pipe would never end.
            raise ValueError("it is not a file")
        return path.read_bytes()


class Checkpoint:
    """An open checkpoint, whose manifest and files' sizes and checksums have been checked.

    With `thorough=False` the replay, which can be gigabytes, has its checksum tested only if it is
    read. Checked files stay open, those at a URL as temporary copies, so a run that meanwhile
    replaces or prunes the checkpoint does not disturb its reader.
    """

    def __init__(self, folder: Location, thorough: bool = True) -> None:
        self.folder = folder
        self._closing = ExitStack()
        self._files: dict[str, IO[bytes]] = {}
        weakref.finalize(self, self._closing.close)
        content = _read_manifest(folder)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._open(content, thorough)
            except CheckpointError:
                self._closing.close()
                self._files.clear()
                if not attempts_left:
                    raise
                previous, content = content, _read_manifest(folder)
                if content == previous:  # No save came in between, so the error is real.
                    raise

    def _open(self, content: bytes, thorough: bool) -> None:
        with reading(path := self.folder / MANIFEST):
            require_shallow(manifest := json.loads(content))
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
            # The largest goes last, so that the others are open before a writer can delete them.
            for name in sorted(self._parts, key=lambda name: name == "replay"):
                for entry in self._parts[name].values():
                    if thorough or name != "replay":
                        self._verified_file(entry)
                    else:
                        self._checked_path(entry)

    def _checked_path(self, entry: Mapping[str, Any]) -> Location:
        """The path of a manifest entry's file, with its name and size checked."""
        if not _OWN_FILE.fullmatch(entry["file"]):
            raise ValueError(f"it names the file {entry['file']!r}")
        with reading(path := self.folder / str(entry["file"])):
            if (size := path.stat().st_size) != entry["bytes"] or not path.is_file():
                raise ValueError(f"it has {size} bytes, not {entry['bytes']}")
        return path

    def _verified_file(self, entry: Mapping[str, Any]) -> IO[bytes]:
        """A manifest entry's file, with its checksum checked, open at its start."""
        if entry["file"] not in self._files:
            with reading(path := self._checked_path(entry)):
                file, digest = self._local_copy(path), hashlib.sha256()
                while piece := file.read(PIECE_BYTES):
                    digest.update(piece)
                if digest.hexdigest() != entry["sha256"]:
                    raise ValueError("its checksum does not match")
            self._files[entry["file"]] = file
        self._files[entry["file"]].seek(0)
        return self._files[entry["file"]]

    def _local_copy(self, path: Location) -> IO[bytes]:
        if isinstance(path, Path):
            return self._closing.enter_context(path.open("rb"))
        with path.open("rb") as remote:
            copy = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            while piece := remote.read(PIECE_BYTES):
                copy.write(piece)
            copy.seek(0)
        return copy

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return sum(entry["bytes"] for entries in self._parts.values() for entry in entries.values())

    def path_of(self, part: str, kind: str = "data") -> Location:
        """Where a part's file is, for messages."""
        if part not in self:
            raise CheckpointError(
                f"{self.folder} has no {part}: it holds one policy, not a run. Open it with "
                "Policy.from_checkpoint, or train it with PolicySpec(checkpoint=...)."
            )
        return self.folder / str(self._parts[part][kind]["file"])

    def data(self, part: str) -> Any:
        """A part's JSON."""
        with reading(self.path_of(part)):
            require_shallow(data := json.load(self._verified_file(self._parts[part]["data"])))
            if part == "policies":
                check_policies(data)
            return data

    def arrays(self, part: str, lazily: bool = False) -> dict[str, Any]:
        """A part's arrays by name. `lazily` gives LazyArrays, valid while this object lives.
        Either way the header's sizes are checked against the file before anything is allocated."""
        if "arrays" not in self._parts[part]:
            return {}
        with reading(self.path_of(part, "arrays")):
            file = self._verified_file(self._parts[part]["arrays"])
            return decode_lazily(file) if lazily else dict(safetensors.numpy.load(file.read()))
