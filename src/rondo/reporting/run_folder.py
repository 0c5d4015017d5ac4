"""A run's folder: `config.yaml`, `metrics.jsonl` and TensorBoard events."""

import json
import math
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from rondo.errors import ConfigError
from rondo.reporting.metrics import Result, scalars

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.jsonl"
ABANDONED_FILE = "metrics.abandoned.jsonl"


def fresh_run_path(name: str, parent: Path = Path("runs")) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (parent / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def require_no_run(path: Path) -> None:
    if any((path / name).exists() for name in (CONFIG_FILE, METRICS_FILE, "checkpoints")):
        raise ConfigError(
            f"{path} already holds a run, which is left as it is. Resume it, or choose a "
            "new folder."
        )


def create_run_folder(path: Path, config_yaml: str) -> None:
    require_no_run(path)
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
        with (path / CONFIG_FILE).open("x", encoding="utf-8") as file:
            file.write(config_yaml)


def write_config(path: Path, config_yaml: str) -> None:
    replace_file(path / CONFIG_FILE, config_yaml.encode())


def rewind_log(path: Path, iteration: int) -> None:
    """Move the lines after `iteration`, and any that a kill cut short, to a file of their own."""
    log, kept, dropped = path / METRICS_FILE, list[bytes](), list[bytes]()
    for line in log.read_bytes().splitlines() if log.exists() else ():
        try:
            stays = json.loads(line)["training_iteration"] <= iteration
        except (ValueError, KeyError, TypeError):
            stays = False
        (kept if stays else dropped).append(line + b"\n")
    if dropped:
        with (path / ABANDONED_FILE).open("ab") as file:
            file.writelines(dropped)
    replace_file(log, b"".join(kept))


def replace_file(path: Path, content: bytes) -> None:
    """Write a whole file, or leave the old one as it is."""
    draft = path.with_name(f".{path.name}.tmp")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        os.replace(draft, path)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot write to {path}: {error.strerror}.") from None


class RunLog:
    """Appends results to a run folder. TensorBoard hides earlier events from `purge_step` on."""

    def __init__(self, path: Path, purge_step: int | None = None) -> None:
        from tensorboardX import SummaryWriter

        self._lines = (path / METRICS_FILE).open("a", encoding="utf-8")
        # Two writers that open within a second would share a file name. An absolute path is never
        # taken for a cloud address.
        suffix = f".{uuid.uuid4().hex[:8]}"
        self._events = SummaryWriter(
            os.fspath(path.resolve()), filename_suffix=suffix, flush_secs=5, purge_step=purge_step
        )

    def write(self, result: Result) -> None:
        result = _as_json(result)
        with writing_to(Path(self._lines.name)):
            self._lines.write(json.dumps(result) + "\n")
            self._lines.flush()
        for name, value in scalars(result):
            self._events.add_scalar(name, value, result["num_env_steps_sampled_lifetime"])

    def sync(self) -> None:
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._lines.close()
        self._events.close()


def _as_json(value: Any) -> Any:
    """Callbacks may add anything to a result, and a log line must stay valid JSON."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(entry) for entry in value]
    return _as_json(value.tolist()) if hasattr(value, "tolist") else repr(value)
