"""Keeping a run folder up to date while `fit` runs: its log, its config and its checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rondo.algorithms.peers import PeerLost
from rondo.checkpoint.locating import BEST, CHECKPOINTS, numbered_checkpoints
from rondo.checkpoint.store import Checkpoint, NewerFormat, delete_checkpoint
from rondo.errors import CheckpointError, ConfigError, EnvError, RondoError, logger
from rondo.reporting.metrics import Result
from rondo.reporting.run_folder import RunLog, create_run_folder, rewind_log, write_config
from rondo.training.engine import Engine

_LONGEST_GAP = 300.0  # Seconds between checkpoints, unless saving itself is slow.
_WORK_PER_SAVE = 30  # So that saving takes about 3% of the time at most.


class RunKeeper:
    def __init__(
        self, path: Path, engine: Engine, save: Callable[[Path, bool], object], resumes: bool
    ) -> None:
        self._path, self._engine, self._save = path, engine, save
        self._config = engine.config
        if resumes:
            self._clear_the_way()
            write_config(path, self._config.to_yaml())
        else:
            create_run_folder(path, self._config.to_yaml())
        self._log = RunLog(path, engine.loop.steps_sampled + 1 if resumes else None)
        self._due_at = 0.0
        self._best = -math.inf
        with suppress(CheckpointError):
            self._best = self._score(Checkpoint(path / BEST).summary)
        self._unsaved: Result | None = None

    def _clear_the_way(self) -> None:
        """What came after the checkpoint that the run resumes from is set aside, not deleted."""
        iteration = self._engine.iteration
        later = [f for number, f in numbered_checkpoints(self._path).items() if number > iteration]
        for folder in later:
            try:
                Checkpoint(folder)
            except CheckpointError as fault:
                if not isinstance(fault, NewerFormat):
                    continue
            raise ConfigError(
                f"{self._path} has gone further than iteration {iteration}, and is left as it is. "
                "Resume from its latest checkpoint, or choose a new folder."
            )
        for folder in later:
            folder.rename(folder.with_name(f"damaged-{folder.name}-{time.time_ns()}"))
        rewind_log(self._path, iteration)

    def _score(self, summary: Result) -> float:
        name = "evaluation" if self._engine.config.evaluation_interval else "episode"
        score = summary[f"{name}_return_mean"]
        return -math.inf if score is None else float(score)

    def record(self, result: Result) -> None:
        if self._config is not self._engine.config:
            self._config = self._engine.config
            write_config(self._path, self._config.to_yaml())
        self._log.write(result)
        self._unsaved = result
        interval = self._config.settings.checkpoint_interval
        if self._engine.iteration % interval == 0 if interval else time.monotonic() >= self._due_at:
            self.save()
        elif "evaluation" in result:
            self._keep_if_best(result)

    def save(self) -> None:
        """Save the latest iteration, unless that is done."""
        result, self._unsaved = self._unsaved, None
        folder = self._path / CHECKPOINTS / f"{self._engine.iteration:06}"
        if result is None and folder.exists():
            return
        began, settings = time.monotonic(), self._config.settings
        self._log.sync()  # A checkpoint is never ahead of the log.
        self._save(folder, settings.checkpoint_replay)
        for old in list(numbered_checkpoints(self._path).values())[
            : -settings.num_checkpoints_to_keep
        ]:
            delete_checkpoint(old)
        if result is not None:
            self._keep_if_best(result)
        now = time.monotonic()
        gap = min(_LONGEST_GAP, self._engine.seconds / 10)
        self._due_at = now + max(gap, _WORK_PER_SAVE * (now - began))

    @contextmanager
    def saving_on_fault(self) -> Iterator[None]:
        try:
            yield
        except (EnvError, PeerLost) as error:
            self._unsaved = None  # The weights may be later than that result's score.
            try:
                self.save()
            except RondoError as obstacle:
                error.add_note(f"Saving the run failed too: {obstacle}")
            else:
                logger.warning("The run is saved. Go on with: rondo resume %s", self._path)
            raise

    def _keep_if_best(self, result: Result) -> None:
        evaluation = result.get("evaluation", {}).get("env_runners", {})
        score = self._score(
            {
                "episode_return_mean": result["env_runners"]["episode_return_mean"],
                "evaluation_return_mean": evaluation.get("episode_return_mean"),
            }
        )
        if score > self._best and self._config.settings.keep_best_checkpoint:
            self._save(self._path / BEST, False)
            self._best = score

    def close(self) -> None:
        self._log.close()
