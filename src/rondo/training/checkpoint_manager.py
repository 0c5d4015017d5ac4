"""Keeping a run folder up to date while `fit` runs: its log, its config and its checkpoints."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from rondo.checkpoint.paths import Location, Url
from rondo.checkpoint.run_record import checkpoint_name
from rondo.distributed.collectives import LearnerLost
from rondo.errors import EnvError, RondoError, logger
from rondo.reporting.metrics import Result
from rondo.reporting.run_folder import CONFIG_FILE, replace_file
from rondo.reporting.run_log import RunLog
from rondo.training.best import BestKeeper
from rondo.training.engine import Engine
from rondo.training.run_folder import Lineage, RunFolder

_LONGEST_GAP = 300.0  # Seconds between checkpoints, unless saving itself is slow.
_WORK_PER_SAVE = 30  # So that saving takes about 3% of the time at most.
_UPLOAD_GAP = 30.0  # Seconds between uploads of the log to a URL, apart from those at each save.


class CheckpointManager:
    """The writer of a claimed run folder. It keeps `lineage` pointing at the end of the log.

    `save` is the algorithm's, and `changed` names the settings whose change is not in the log yet.
    """

    def __init__(
        self,
        folder: RunFolder,
        engine: Engine,
        lineage: Lineage,
        save: Callable[[Location, bool], object],
        changed: Iterable[str],
    ) -> None:
        self._folder, self._engine, self._lineage, self._save = folder, engine, lineage, save
        if not folder.resumed:
            lineage.iteration = engine.iteration
        lineage.checkpoint, lineage.run_id = None, folder.record.id
        self._write_config()
        kept = lineage.iteration if folder.resumed else 0
        self._log = RunLog(folder.path, kept, engine.loop.steps_sampled)
        self._best = BestKeeper(folder, lambda path: save(path, False))
        episodes = engine.loop.summary()["env_runners"].get("num_episodes_lifetime", 0)
        self._best.note_changes(changed, self._config, episodes)
        self._save_at = self._upload_at = 0.0
        self._unsaved = False

    def _write_config(self) -> None:
        self._config = self._engine.config
        self._folder.require_held()
        replace_file(self._folder.path / CONFIG_FILE, self._config.to_yaml().encode())

    def log(self, result: Result | None) -> None:
        """Add a result to the log, unless its iteration is there."""
        if result is not None and result["training_iteration"] > self._lineage.iteration:
            self._log.write(result)
            self._lineage.iteration = result["training_iteration"]

    def record(self, result: Result) -> None:
        """Log an iteration that has just ended, and save whatever is due."""
        self.log(result)
        self._unsaved = True
        self._best.note_result(result, self._config, self._engine.config)
        if self._config is not self._engine.config:
            self._write_config()
        interval, now = self._config.settings.checkpoint_interval, time.monotonic()
        if self._engine.iteration % interval == 0 if interval else now >= self._save_at:
            self.save()
        elif "evaluation" in result:
            self._keep_if_best()
        if isinstance(self._folder.path, Url) and now >= self._upload_at:
            self._sync_log()

    def save(self, scored: bool = True) -> None:
        """Save the latest iteration, unless that is done. `scored` says that the weights are still
        those that earned its score."""
        began, settings = time.monotonic(), self._config.settings
        name = checkpoint_name(self._engine.iteration)
        self._sync_log()  # A checkpoint is never ahead of the log.
        outdated, self._unsaved = self._unsaved, False
        if self._folder.needs_save(name, outdated):
            self._folder.save(name, lambda path: self._save(path, settings.checkpoint_replay))
        self._folder.prune(settings.num_checkpoints_to_keep)
        if scored:
            self._keep_if_best()
        now = time.monotonic()
        gap = min(_LONGEST_GAP, self._engine.seconds / 10)
        self._save_at = now + max(gap, _WORK_PER_SAVE * (now - began))

    def _keep_if_best(self) -> None:
        if self._best.is_due(self._engine.iteration):
            self._sync_log()
            with self._engine.evaluator.weights_scored():
                self._best.save()

    def _sync_log(self) -> None:
        self._folder.require_held()
        self._log.sync()
        self._upload_at = time.monotonic() + _UPLOAD_GAP

    @contextmanager
    def saving_on_fault(self, latest: Callable[[], Result | None]) -> Iterator[None]:
        """A block that trains. If it raises, the `latest` result still reaches the log, and after
        a fault in an env or a learner the run is saved."""
        try:
            yield
        except (EnvError, LearnerLost) as error:
            try:
                self.log(latest())
                self.save(scored=False)
            except RondoError as obstacle:
                error.add_note(f"Saving the run failed too: {obstacle}")
            else:
                logger.warning("The run is saved. Go on with: rondo resume %s", self._folder.path)
            raise
        except Exception:
            with suppress(RondoError):
                self.log(latest())
                self._sync_log()
            raise
