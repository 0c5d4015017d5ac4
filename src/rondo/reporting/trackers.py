"""Callbacks that log a run to an experiment tracker: MLflow, or Weights & Biases."""

import copy
import hashlib
import importlib.util
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from rondo.callbacks import Callback
from rondo.config.serialisation import to_plain
from rondo.errors import ConfigError, describe, logger
from rondo.reporting.metrics import Result, scalars

Status = Literal["FINISHED", "KILLED", "FAILED"]
_WORK_PER_FAILURE = 10  # So that waiting for a tracker that is down takes a tenth of the time.


class _Point(NamedTuple):
    env_steps: int
    time: float
    metrics: dict[str, float]
    changes: dict[str, Any]  # The settings that have just changed, with their new values.


class Tracker(Callback):
    """The base of the trackers. An algorithm opens each as it first trains, gives it every result
    once all callbacks have added to it, and closes it as it stops."""

    package: ClassVar[str]  # Also the name of its extra.
    seconds_between_sends: ClassVar[float] = 0.0

    def __init__(self) -> None:
        self._id: str | None = None
        self._folder: str | None = None
        self._pending: list[_Point] = []
        self._is_open, self._is_trusted = False, True
        self._send_at = self._retry_at = 0.0

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this callback again."""
        return {k: v for k, v in vars(self).items() if not k.startswith("_") and v is not None}

    def for_run(self) -> Self:
        """A copy, since each run has a run of its own in the tracker."""
        return copy.deepcopy(self)

    def on_algorithm_init(self, **kwargs: Any) -> None:
        """Refuse to start without the tracker's package."""
        if importlib.util.find_spec(self.package) is None:
            raise ConfigError(
                f"{type(self).__name__} needs the package {self.package}. In your clone of Rondo, "
                f"run: pip install '.[{self.package}]'"
            )

    def get_state(self) -> dict[str, Any]:
        """The id of the tracker's run. What is pending is sent first, to keep up with a save."""
        self._flush()
        return {"id": self._id}

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on in the saved run of the tracker, unless one is open already."""
        if not self._is_open and re.fullmatch(r"\w+", str(state["id"] or "")):
            self._id = state["id"]

    def distrust(self) -> None:
        """Mark the arguments as from an untrusted file, which may not name a server or account."""
        self._is_trusted = False

    def follow(self, folder: str, is_resumed: bool) -> None:
        """Take the run folder as the default name. A new folder gets a new run in the tracker."""
        self._folder = folder
        if not is_resumed and not self._is_open:
            self._id = None

    def open(self, settings: Mapping[str, Any]) -> None:
        """Start the tracker's run, or go on in the saved one."""
        name = type(self).__name__
        if not self._is_trusted and (recipient := self._recipient()):
            raise ConfigError(
                f"The saved {name} sends results to {recipient!r}, which a checkpoint may choose "
                "only with trusted=True (--trusted)."
            )
        try:
            self._id = self._open(dict(_flattened(to_plain(settings))))
        except Exception as error:
            raise ConfigError(f"{name} cannot start a run ({describe(error)}).") from error
        self._is_open = True

    @property
    def is_open(self) -> bool:
        """Whether the tracker's run has been opened, and not yet closed."""
        return self._is_open

    def log(self, result: Result) -> None:
        """Log every number in a result, at its env steps. A failure does not stop the training."""
        changes = {key: new for key, (_, new) in result.get("changes", {}).items()}
        metrics = {k: float(v) for k, v in scalars(result) if not k.startswith("changes/")}
        steps = result["num_env_steps_sampled_lifetime"]
        self._pending.append(_Point(steps, time.time(), metrics, changes))
        if time.monotonic() >= self._send_at:
            self._flush()

    def _flush(self) -> None:
        if not self._pending or (began := time.monotonic()) < self._retry_at:
            return
        try:
            self._send(self._pending)
        except Exception as error:
            if not self._retry_at:
                name, cause = type(self).__name__, describe(error)
                logger.warning("%s cannot log (%s). It will try again later.", name, cause)
            self._retry_at = began + (1 + _WORK_PER_FAILURE) * (time.monotonic() - began)
        else:
            self._pending, self._retry_at = [], 0.0
        self._send_at = time.monotonic() + self.seconds_between_sends

    def close(self) -> None:
        """End the tracker's run, as failed or killed if an exception is what ends the training."""
        if not self._is_open:
            return
        cause, self._is_open = sys.exception(), False
        ending: Status = "FAILED" if isinstance(cause, Exception) else "KILLED"
        try:
            self._send(self._pending)
            self._close("FINISHED" if cause is None else ending)
        except Exception as error:
            logger.warning("%s cannot end its run (%s).", type(self).__name__, describe(error))
        self._pending = []

    def _recipient(self) -> str | None:
        """The server or account that the arguments choose, if they choose one."""
        raise NotImplementedError

    def _open(self, settings: dict[str, Any]) -> str:
        raise NotImplementedError

    def _send(self, points: Sequence[_Point]) -> None:
        raise NotImplementedError

    def _close(self, status: Status) -> None:
        raise NotImplementedError


def _flattened(plain: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in plain.items():
        if isinstance(value, dict) and value and not any(name[:1] == "$" for name in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class MLflowLogger(Tracker):
    """A callback that logs the settings and every result to MLflow, by env steps.

    Args:
        experiment_name: the MLflow experiment, which is created if need be. By default it is
            `MLFLOW_EXPERIMENT_NAME`, or else "Default".
        tracking_uri: the store or server. By default it is MLflow's own choice:
            `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the current folder.
        run_name: the run's name; by default, the run folder.
        tags: the run's tags.
    """

    package = "mlflow"
    seconds_between_sends = 5.0

    def __init__(
        self,
        experiment_name: str | None = None,
        *,
        tracking_uri: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.experiment_name, self.run_name = experiment_name, run_name
        self.tracking_uri = None if tracking_uri is None else str(tracking_uri)
        self.tags = None if tags is None else dict(tags)

    def _recipient(self) -> str | None:
        return None if (self.tracking_uri or "file:").startswith(_LOCAL) else self.tracking_uri

    def _open(self, settings: dict[str, Any]) -> str:
        import filelock
        import mlflow
        from mlflow.entities import Param

        # Runs that start side by side would each try to create the tables and the experiment.
        user = hashlib.sha256(bytes(Path.home())).hexdigest()[:16]
        with filelock.FileLock(Path(tempfile.gettempdir(), f"rondo-mlflow-{user}.lock")):
            self._client: Any = mlflow.MlflowClient(self.tracking_uri)
            if self._id is not None:
                try:
                    self._client.update_run(self._id, "RUNNING")
                    return self._id
                except mlflow.MlflowException as error:
                    if error.error_code not in _NO_SUCH_RUN:
                        raise
                    logger.warning("MLflow has no run %s, so a new one starts.", self._id)
            name = self.experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME", "Default")
            found = self._client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else self._client.create_experiment(name)
        tags = {key: str(value) for key, value in (self.tags or {}).items()}
        run = self._client.create_run(experiment, tags=tags, run_name=self.run_name or self._folder)
        params = [Param(_mlflow_key(key), _mlflow_text(value)) for key, value in settings.items()]
        self._client.log_batch(run.info.run_id, params=params)
        return str(run.info.run_id)

    def _send(self, points: Sequence[_Point]) -> None:
        from mlflow.entities import Metric, RunTag

        metrics = [
            Metric(_mlflow_key(key), value, int(1000 * point.time), point.env_steps)
            for point in points
            for key, value in point.metrics.items()
        ]
        # MLflow's parameters cannot change.
        changes = {key: value for point in points for key, value in point.changes.items()}
        tags = [RunTag(_mlflow_key(f"changed.{k}"), _mlflow_text(v)) for k, v in changes.items()]
        self._client.log_batch(self._id, metrics, tags=tags)

    def _close(self, status: Status) -> None:
        self._client.set_terminated(self._id, status)


_LOCAL = "file:", "sqlite:", "/", "."
_NO_SUCH_RUN = "RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"  # The latter, if it is deleted.


def _mlflow_key(key: str) -> str:
    """A key that is valid in MLflow, which may use it as a path. If changed, it gets a hash."""
    parts = (re.sub(r"[^\w. -]|^[. ]|[. ]$", "_", part) or "_" for part in key.split("/"))
    if (name := "/".join(parts)[:240].rstrip("/. ")) == key:
        return key
    return f"{name}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:6]}"


def _mlflow_text(plain: Any) -> str:
    return (plain if isinstance(plain, str) else json.dumps(plain))[:5000]


class WandbLogger(Tracker):
    """A callback that logs the settings and every result to Weights & Biases, by env steps.

    Each argument goes to `wandb.init`, whose `WANDB_` variables give the defaults.

    Args:
        project: the project.
        entity: the user or team that owns it.
        name: the run's name; by default, the run folder.
        group: the group of runs.
        tags: the run's tags.
        mode: "online", "offline" or "disabled".
        dir: the folder in which W&B keeps its files.
    """

    package = "wandb"

    def __init__(
        self,
        project: str | None = None,
        *,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] | None = None,
        mode: str | None = None,
        dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self.project, self.entity, self.name, self.group = project, entity, name, group
        self.tags = [tags] if isinstance(tags, str) else None if tags is None else list(tags)
        self.mode, self.dir = mode, None if dir is None else os.fspath(dir)

    def _recipient(self) -> str | None:
        return self.entity

    def _open(self, settings: dict[str, Any]) -> str:
        import wandb

        self._run: Any = wandb.init(
            project=self.project,
            entity=self.entity,
            name=self.name or os.environ.get("WANDB_NAME", self._folder),
            group=self.group,
            tags=self.tags,
            mode=self.mode,  # type: ignore[arg-type]
            dir=self.dir,
            id=self._id,
            resume=None if self._id is None else "allow",
            config=settings,
            allow_val_change=True,
            reinit="create_new",  # Other runs of this process stay as they are.
        )
        return str(self._run.id)

    def _send(self, points: Sequence[_Point]) -> None:
        for point in points:
            if point.changes:
                self._run.config.update(point.changes, allow_val_change=True)
            self._run.log(point.metrics, step=point.env_steps, commit=True)

    def _close(self, status: Status) -> None:
        self._run.finish(exit_code={"FINISHED": 0, "FAILED": 1, "KILLED": 255}[status])
