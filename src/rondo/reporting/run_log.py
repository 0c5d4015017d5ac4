"""A run's log: `metrics.jsonl` and TensorBoard events, written without a thread or a queue."""

import json
import math
import os
import re
import struct
import time
from collections.abc import Mapping
from typing import Any

from rondo.checkpoint.paths import Location, Url
from rondo.reporting.images import Picture, as_picture
from rondo.reporting.metrics import Result, scalars
from rondo.reporting.run_folder import (
    ABANDONED_FILE,
    IMAGES,
    METRICS_FILE,
    replace_file,
    writing_to,
)

_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.rondo\.\d+")


class RunLog:
    """The writer of a run's results, which continues the log from `iteration` and `env_steps`.

    Later lines, and any that a kill cut short, move to a file of their own, and TensorBoard is told
    to hide later events. At a URL, new lines and events are not stored until `sync`.
    """

    def __init__(self, run: Location, iteration: int, env_steps: int) -> None:
        self._run = run
        now = time.time_ns()
        self._lines = _GrowingFile(run / METRICS_FILE, _rewind(run, iteration))
        self._events = _GrowingFile(run / f"events.out.tfevents.{now // 10**9}.rondo.{now}")
        self._first_step: int | None = env_steps + 1  # Until the events file has its header.
        if iteration == 0:
            with writing_to(run):
                for path in [path for path in run.iterdir() if _EVENTS.fullmatch(path.name)]:
                    path.unlink()

    def write(self, result: Result) -> None:
        """Add one iteration's result."""
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        pictures: dict[str, Picture] = {}
        folder = f"{IMAGES}/{result['training_iteration']:06}"
        result = _as_json(result, "", folder, pictures)
        now, events = time.time(), []
        for tag, picture in pictures.items():
            with writing_to(self._run / folder):
                (self._run / folder).mkdir(parents=True, exist_ok=True)
            replace_file(self._run / _file_of(folder, tag, picture), picture.content)
        self._lines.append(json.dumps(result).encode() + b"\n")
        if self._first_step is not None:
            start = SessionLog(status=SessionLog.START)
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, step=self._first_step, session_log=start))
        events.append(Event(wall_time=now, step=result["num_env_steps_sampled_lifetime"]))
        for name, value in scalars(result):
            events[-1].summary.value.add(tag=_tag(name), simple_value=value)
        for tag, (content, _, height, width) in pictures.items():
            image = {"height": height, "width": width, "encoded_image_string": content}
            events[-1].summary.value.add(tag=tag, image=image)
        self._events.append(b"".join(_tfrecord(event.SerializeToString()) for event in events))
        self._first_step = None

    def sync(self) -> None:
        """Make what was written durable."""
        self._lines.sync()
        self._events.sync()


class _GrowingFile:
    """A file to append to. Object stores cannot append, so there `sync` uploads all of it."""

    def __init__(self, path: Location, content: bytes = b"") -> None:
        self._path, self._synced = path, True
        self._content = bytearray(content if isinstance(path, Url) else b"")

    def append(self, content: bytes) -> None:
        self._synced = False
        if isinstance(self._path, Url):
            self._content += content
        else:
            with writing_to(self._path), self._path.open("ab") as file:
                file.write(content)

    def sync(self) -> None:
        if self._synced:
            return
        if isinstance(self._path, Url):
            replace_file(self._path, bytes(self._content))
        else:
            with writing_to(self._path), self._path.open("ab") as file:
                os.fsync(file.fileno())
        self._synced = True


def _rewind(run: Location, iteration: int) -> bytes:
    """Cut the log back to `iteration`, and return what is left of it."""

    def lines_of(name: str) -> list[bytes]:
        with writing_to(path := run / name):
            content = path.read_bytes() if path.exists() else b""
        return [line + b"\n" for line in content.splitlines()]

    kept, dropped = list[bytes](), list[bytes]()
    for line in lines_of(METRICS_FILE):
        try:
            stays = json.loads(line)["training_iteration"] <= iteration
        except (ValueError, KeyError, TypeError):
            stays = False
        (kept if stays else dropped).append(line)
    if dropped:
        replace_file(run / ABANDONED_FILE, b"".join(lines_of(ABANDONED_FILE) + dropped))
    content = b"".join(kept)
    replace_file(run / METRICS_FILE, content)
    return content


def _tfrecord(event: bytes) -> bytes:
    """An event as a TFRecord. tensorboardX's `RecordWriter` would sync the disk at each flush."""
    from tensorboardX.record_writer import masked_crc32c

    length = struct.pack("<Q", len(event))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, event))


def _tag(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name).lstrip("/")


def _file_of(folder: str, tag: str, picture: Picture) -> str:
    name = tag.replace("/", ".").encode()[-150:].decode(errors="ignore").lstrip(".")
    return f"{folder}/{name}{picture.suffix}"


def _as_json(value: Any, key: str, folder: str, pictures: dict[str, Picture]) -> Any:
    """The value as valid JSON data, whatever a callback has put into it.

    A picture is added to `pictures`, and replaced by the path of its file in `folder`.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(k): _as_json(v, f"{key}/{k}", folder, pictures) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(v, f"{key}/{n}", folder, pictures) for n, v in enumerate(value)]
    if (picture := as_picture(value)) is not None:
        tag = _tag(key)
        if _file_of(folder, tag, picture) in {_file_of(folder, *one) for one in pictures.items()}:
            tag += f"~{len(pictures)}"  # Keys that differ only in signs would share a file.
        pictures[tag] = picture
        return _file_of(folder, tag, picture)
    is_array = hasattr(value, "tolist")
    return _as_json(value.tolist(), key, folder, pictures) if is_array else repr(value)
