"""The process that trains one run of an experiment.

It reads its job from the standard input, whose end asks it to save and stop: that comes when the
experiment is interrupted or killed. It reports in marked lines among its output.
"""

import atexit
import gc
import json
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rondo import registry
from rondo.checkpoint.locating import open_checkpoint
from rondo.checkpoint.paths import Location
from rondo.checkpoint.run_lock import is_locked
from rondo.config.builder import AlgorithmConfig
from rondo.config.serialisation import to_plain
from rondo.envs.registrations import Registrations
from rondo.errors import RondoError, describe_with_place
from rondo.experiments.plan import Limits, is_saved
from rondo.interrupts import stop_asked
from rondo.reporting.metrics import Result
from rondo.training.algorithm import Algorithm
from rondo.training.stopping import StopCriteria
from rondo.workers.guard import GRACE_SECONDS

MARK = "\x1erondo:"
_SECONDS_BETWEEN_REPORTS = 0.2


@dataclass
class Job:
    """A run to start or resume, with the names that the experiment's process has registered."""

    name: str
    folder: Location
    config: AlgorithmConfig
    limits: Limits
    trusted: bool
    envs: dict[str, Any] = field(default_factory=lambda: registry.registered_envs)
    algorithms: dict[str, Any] = field(default_factory=lambda: registry.registered_algorithms)
    registrations: Registrations = field(default_factory=Registrations)


class Report(NamedTuple):
    """How far a run has come, and at its end the limit that it met or the error that ended it."""

    env_steps: int = 0
    episode_return: float | None = None
    fraction: float | None = None
    stop_reason: str | None = None
    error: str | None = None


def main() -> None:
    """Do the job on the standard input."""
    atexit.register(gc.freeze)  # Or the exit spends most of a second collecting torch.
    channel = os.dup(1)  # An env may redirect the original.

    def send(**facts: Any) -> None:
        with suppress(OSError):  # The experiment may have been killed.
            os.write(channel, f"{MARK}{json.dumps(facts)}\n".encode())

    try:
        job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_watch_input, daemon=True).start()
        train(job, send)
    except RondoError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        send(error=str(error).partition("\n")[0][:300])
        sys.exit(2)
    except Exception as error:
        send(error=describe_with_place(error)[:300])
        raise


def _watch_input() -> None:
    os.read(0, 1)
    stop_asked.set()


def train(job: Job, send: Callable[..., None]) -> None:
    """Train a run to its limits, and `send` the fields of a `Report` as they change."""
    registry.registered_envs.update(job.envs)
    registry.registered_algorithms.update(job.algorithms)
    job.registrations.install()
    limits, send_at = StopCriteria(**job.limits), 0.0  # type: ignore[arg-type]

    def report(result: Result) -> None:
        send(
            env_steps=result["num_env_steps_sampled_lifetime"],
            episode_return=result["env_runners"]["episode_return_mean"],
            fraction=limits.fraction(result),
        )

    def train_and_report() -> Result:
        nonlocal send_at
        result = train_once()
        if time.monotonic() >= send_at:
            send_at = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            report(result)
        return result

    # The processes of an experiment that has just been killed get a moment to save.
    deadline = time.monotonic() + GRACE_SECONDS + 2
    while is_locked(job.folder) and time.monotonic() < deadline:
        time.sleep(0.1)
    if stop_asked.is_set():
        return
    if is_saved(job.folder):
        checkpoint = open_checkpoint(job.folder)
        unchanged = _unchanged(job.config, checkpoint.data("config"))
        algo = Algorithm.from_checkpoint(checkpoint, unchanged, trusted=job.trusted)
        del checkpoint  # It keeps its files open.
    else:
        algo = job.config.build()
    # A callback would be saved with the run, and a subclass would replace the user's own.
    train_once, algo.train = algo.train, train_and_report  # type: ignore[method-assign]
    with algo:
        result = algo.fit(**job.limits, out=job.folder, progress=False)  # type: ignore[arg-type]
        report(result)
        if result["stop_reason"] is None:
            raise SystemExit(143)
        send(stop_reason=result["stop_reason"])


def _unchanged(config: AlgorithmConfig, saved: dict[str, Any]) -> dict[str, Any]:
    """The settings that the run still has. Given again, the code among them needs no trust."""
    values = config.to_dict()
    unchanged = {key: value for key, value in values.items() if to_plain(value) == saved.get(key)}
    if "policies" not in unchanged and values["policies"] and saved["policies"]:
        specs = values["policies"].items()  # Self-play adds to them.
        unchanged["policies"] = {p: s for p, s in specs if to_plain(s) == saved["policies"].get(p)}
    return unchanged
