"""`rondo-run.json`, which marks a run folder and lists the checkpoints that `fit` wrote in it."""

import json
import re
import secrets

from pydantic import BaseModel, Field, ValidationError

from rondo.checkpoint.paths import Location
from rondo.checkpoint.store import MANIFEST, NewerFormat
from rondo.reporting.run_folder import (
    BEST,
    CHECKPOINTS,
    CONFIG_FILE,
    METRICS_FILE,
    is_link,
    replace_file,
)

RECORD_FILE = "rondo-run.json"
_VERSION = 1
_UNMARKED_EVENTS = re.compile(r"events\.out\.tfevents\.\d{10}\..*\.[0-9a-f]{8}")


class RunRecord(BaseModel):
    """The contents of `rondo-run.json`."""

    format_version: int = _VERSION
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    saved: bool = False  # Whether the run has ever had a checkpoint.
    written: list[str] = []  # The checkpoint folders that `fit` may replace or delete.
    writer: str | None = None  # At a URL, the token of the `fit` that has the folder.
    best_conditions: dict[int, str | None] = {}  # By iteration, what best/ was scored under.
    mixed_until: int = 0  # Up to this many episodes, the training mean mixes env settings.

    def write(self, run: Location) -> None:
        """Store the record in the run folder."""
        replace_file(run / RECORD_FILE, self.model_dump_json(indent=1).encode())


def checkpoint_name(iteration: int) -> str:
    """Where in a run folder `fit` saves an iteration."""
    return f"{CHECKPOINTS}/{iteration:06}"


def numbered_checkpoints(run: Location) -> dict[int, Location]:
    """A run's checkpoint folders by iteration, oldest first, be they whole or not."""
    folder = run / CHECKPOINTS
    found: list[Location] = list(folder.iterdir()) if folder.is_dir() else []
    numbered = [path for path in found if path.name.isdecimal() and path.is_dir()]
    return {int(p.name): p for p in sorted(numbered, key=lambda p: (int(p.name), len(p.name)))}


def has_numbered_checkpoint(run: Location) -> bool:
    """Whether any save to `checkpoints/` has finished."""
    return any((folder / MANIFEST).exists() for folder in numbered_checkpoints(run).values())


def read_record(run: Location) -> RunRecord | None:
    """The folder's record, or None if it is not a run folder."""
    path = run / RECORD_FILE
    if not path.is_file():
        return _record_of_unmarked(run)
    try:
        record = RunRecord.model_validate_json(path.read_bytes())
    except ValidationError:
        return RunRecord(saved=True)  # With nothing listed as written, nothing will be deleted.
    if record.format_version > _VERSION:
        raise NewerFormat(f"{run} was written by a later Rondo. Upgrade Rondo to use it.")
    return record


def _record_of_unmarked(run: Location) -> RunRecord | None:
    """A record inferred from a folder's other files, since Rondo's first release wrote none."""
    if not (run / CONFIG_FILE).is_file() or not (run / METRICS_FILE).is_file():
        return None
    config = (run / CONFIG_FILE).read_bytes()
    kept = re.search(rb"^num_checkpoints_to_keep: ([1-9]\d*)\s*$", config, re.MULTILINE)
    if kept is None or not config.startswith(b"# Rondo settings") or not _logs_results(run):
        return None
    numbered = numbered_checkpoints(run)
    names = [checkpoint_name(n) for n, folder in numbered.items() if folder.name == f"{n:06}"]
    if not any(_UNMARKED_EVENTS.fullmatch(path.name) for path in run.iterdir()):
        # A user's own loop could have written all the rest, so its checkpoints are never deleted.
        return RunRecord(saved=True) if names and len(names) == len(numbered) else None
    names = [name for name in names if not is_link(run / name)]
    return RunRecord(saved=_has_saved(run, config), written=[*names[-int(kept[1]) :], BEST])


def _has_saved(run: Location, config: bytes) -> bool:
    """Whether an unmarked run has a checkpoint, or a log that goes on past its first save."""
    if has_numbered_checkpoint(run) or (run / BEST / MANIFEST).exists():
        return True
    interval = re.search(rb"^checkpoint_interval: (\d+)", config, re.MULTILINE)
    return (run / METRICS_FILE).read_bytes().count(b"\n") > (int(interval[1]) if interval else 1)


def _logs_results(run: Location) -> bool:
    with (run / METRICS_FILE).open("rb") as file:
        line = file.readline()
    try:
        return not line or {"training_iteration", "fault_tolerance"} <= json.loads(line).keys()
    except (ValueError, AttributeError):
        return False
