"""Where files are kept: a `pathlib.Path` on this machine, or a `Url` on any fsspec filesystem."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

from rondo.errors import CheckpointError, RondoError, describe

# One slash is enough, since that is what Path("s3://bucket") leaves. One letter is a Windows drive.
_URL = re.compile(r"((?:[\w+.-]+::)*[A-Za-z][\w+.-]+):/(/?)(.*)", re.DOTALL)
# These have no folders, and their drivers would make or delete a bucket in place of one.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}


class StorageError(RondoError, OSError):
    """A remote store failed or refused. It does not mean that what is stored is damaged."""


@dataclass(frozen=True)
class Url:
    """A file or folder on an fsspec filesystem, with the methods of `Path` that Rondo uses.

    It has no `__fspath__`, so nothing can take it for a local path. Nothing is cached, since
    another machine may be writing. Every failure is an `OSError`.
    """

    scheme: str
    path: str
    filesystem: Any = field(compare=False, repr=False)
    host: str = ""  # What the driver takes out of the path, as in sftp://host/path.

    def __str__(self) -> str:
        return f"{self.scheme}://" + f"{self.host}/{self.path.lstrip('/')}".lstrip("/")

    def _at(self, path: str) -> "Url":
        return Url(self.scheme, path.rstrip("/") or path, self.filesystem, self.host)

    def __truediv__(self, name: str) -> "Url":
        return self._at(f"{self.path.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        """The folder that holds it."""
        return self._at(self.path.rpartition("/")[0] or self.path)

    def resolve(self) -> "Url":
        """The URL itself, which is absolute and has no links."""
        return self

    @contextmanager
    def _access(self) -> Iterator[Any]:
        """The filesystem with its cache cleared, in a block whose failures are `OSError`s."""
        try:
            self.filesystem.invalidate_cache()
            yield self.filesystem
        except (FileNotFoundError, RondoError):
            raise
        except Exception as error:
            failure = StorageError(f"Cannot use {self} ({describe(error)}).")
            failure.strerror = describe(error)
            raise failure from error

    def _info(self) -> dict[str, Any]:
        with self._access() as filesystem:
            return dict(filesystem.info(self.path))

    def _type(self) -> str | None:
        try:
            return str(self._info()["type"])
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        """Whether there is a file here, or a folder. An object store has no empty folders."""
        return self._type() is not None

    def is_dir(self) -> bool:
        """Whether it is a folder."""
        return self._type() == "directory"

    def is_file(self) -> bool:
        """Whether it is a file."""
        return self._type() == "file"

    def stat(self) -> os.stat_result:
        """The file's status, of which only `st_size` is known."""
        return os.stat_result((0, 0, 0, 0, 0, 0, self._info()["size"], 0, 0, 0))

    def iterdir(self) -> Iterator["Url"]:
        """The files and folders in this folder."""
        with self._access() as filesystem:
            paths = {path.rstrip("/") for path in filesystem.ls(self.path, detail=False)}
        return (self / path.rpartition("/")[2] for path in sorted(paths - {self.path}))

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        """Make the folder and those above it, where the store has folders."""
        if self.scheme.rpartition("::")[2] not in _OBJECT_STORES:
            with self._access() as filesystem:
                filesystem.makedirs(self.path, exist_ok=exist_ok)

    def rmdir(self) -> None:
        """Remove the folder if it is empty."""
        if self.scheme.rpartition("::")[2] not in _OBJECT_STORES and not any(self.iterdir()):
            with self._access() as filesystem:
                filesystem.rmdir(self.path)

    def unlink(self) -> None:
        """Delete the file."""
        with self._access() as filesystem:
            filesystem.rm_file(self.path)

    def replace(self, target: "Url") -> None:
        """Move the file over `target`, which is at all times the old file or the new one."""
        with self._access() as filesystem:
            filesystem.mv(self.path, target.path)

    @contextmanager
    def open(self, mode: str = "rb", size: int = 0) -> Iterator[IO[bytes]]:
        """The file as a context manager, in mode "rb" or "wb". `size` is about what will be
        written: drivers hold a few blocks in memory, and S3 takes at most 10,000 of them."""
        block = max(5 * 2**20, size // 5000)
        with self._access() as filesystem, filesystem.open(self.path, mode, block) as file:
            yield file

    def read_bytes(self) -> bytes:
        """The file's contents."""
        with self._access() as filesystem:
            return bytes(filesystem.cat_file(self.path))

    def write_bytes(self, content: bytes) -> None:
        """Make the file, or overwrite it."""
        with self._access() as filesystem:
            filesystem.pipe_file(self.path, content)


Location: TypeAlias = Path | Url


def as_location(given: Any) -> Location:
    """The place that a user names by a path, a URL or a Ray Tune `Checkpoint`."""
    if isinstance(given, Url):
        return given
    if kind := getattr(getattr(given, "filesystem", None), "type_name", None):
        return Path(given.path) if kind == "local" else _from_tune_checkpoint(kind, given)
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise CheckpointError(f"A checkpoint is named by a folder's path or URL, not by {given!r}.")
    if match := _URL.fullmatch(os.fspath(given)):
        scheme, slash, rest = match.groups()
        if slash or _is_scheme(scheme):
            return _from_url(scheme, f"/{rest}" if scheme == "file" and not slash else rest)
    path = Path(os.path.expanduser(given))
    return path.absolute() if _URL.fullmatch(str(path)) else path  # As "./s3:/bucket" is.


@contextmanager
def written_locally(target: Location) -> Iterator[Path]:
    """A local path for code that can write no other. For a `Url`, the file is then uploaded."""
    if isinstance(target, Path):
        yield target
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield (draft := Path(scratch, target.name))
        target.parent.mkdir()
        target.write_bytes(draft.read_bytes())


def _is_scheme(name: str) -> bool:
    import fsspec

    return name in fsspec.available_protocols()


def _from_url(scheme: str, rest: str) -> Location:
    import fsspec

    url = f"{scheme}://{rest}"
    try:
        filesystem, path = fsspec.url_to_fs(url)
    except ImportError as error:
        advice = "pip install '.[s3]'" if scheme in ("s3", "s3a") else str(error)
        missing = getattr(error.__cause__, "name", None) or error.name or "a package"
        raise CheckpointError(
            f"{url} needs {missing}, the driver for {scheme}:// URLs: {advice}"
        ) from error
    except Exception as error:
        raise CheckpointError(f"Cannot open {url} ({describe(error)}).") from error
    if scheme in ("file", "local"):
        return Path(path)
    host = rest.rstrip("/").removesuffix(path.strip("/")).strip("/")
    return Url(scheme, path.rstrip("/") or path, filesystem, host)


def _from_tune_checkpoint(kind: str, checkpoint: Any) -> Url:
    """Tune's checkpoints carry a pyarrow filesystem, with its endpoint and keys."""
    from fsspec.implementations.arrow import ArrowFSWrapper

    filesystem = getattr(getattr(checkpoint.filesystem, "handler", None), "fs", None)
    if filesystem is None:
        filesystem = ArrowFSWrapper(checkpoint.filesystem, skip_instance_cache=True)
    else:  # It wraps one of fsspec's.
        protocol = filesystem.protocol
        kind = protocol if isinstance(protocol, str) else protocol[0]
    return Url(kind, checkpoint.path.rstrip("/"), filesystem)
