"""The names in a run folder, and writing files whole."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from rondo.checkpoint.paths import Location, Url, as_location
from rondo.errors import ConfigError

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.jsonl"
ABANDONED_FILE = "metrics.abandoned.jsonl"
IMAGES = "images"  # The pictures that callbacks log, in a folder for each iteration.
PLAN_FILE = "rondo-experiment.json"  # In the folder that holds an experiment's runs.
CHECKPOINTS, BEST, PREVIOUS_BEST = "checkpoints", "best", "previous-best"


def fresh_run_path(name: str, parent: Path = Path("runs")) -> Path:
    """An unused path in `parent`, made of `name` and the time."""
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (parent / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def local_path(given: str | os.PathLike[str] | Url, what: str) -> Path:
    """The path of `what`, which cannot be written to a URL."""
    if isinstance(path := as_location(given), Url):
        raise ConfigError(f"{what} is written on this machine, not to {path}. Give a local path.")
    return path


def is_link(path: Location) -> bool:
    """Whether the path itself is a symbolic link or a Windows junction."""
    return isinstance(path, Path) and path.resolve() != path.parent.resolve() / path.name


def replace_file(path: Location, content: bytes) -> None:
    """Write a whole file, or leave the old one as it is. A link is replaced, not followed."""
    draft = path.parent / f".{path.name}.tmp"
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                if not isinstance(draft, Url):
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)  # type: ignore[arg-type]
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise


@contextmanager
def writing_to(place: Location | str) -> Iterator[None]:
    """A block in which an `OSError` becomes a `ConfigError` that names `place`."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot write to {place}: {error.strerror or error}.") from None
