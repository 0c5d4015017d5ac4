"""Choosing a run's `best/`. Only scores that were earned under the same env settings compete."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from rondo.checkpoint.paths import Location
from rondo.checkpoint.store import MANIFEST, Checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import changed, differences
from rondo.config.serialisation import from_plain, to_plain, without_code
from rondo.errors import CheckpointError, ConfigError
from rondo.reporting.metrics import Result
from rondo.reporting.run_folder import BEST, PREVIOUS_BEST
from rondo.training.run_folder import RunFolder

_ENV_KEYS = "env", "env_config"
_DATA_KEYS = "input_", "columns", "held_out_share", "evaluation_estimator"  # Only if offline.
_DECIDING_KEYS = (*_ENV_KEYS, "evaluation_config", "evaluation_interval")


class BestKeeper:
    """The keeper of `best/`. A score that cannot be compared with the best one replaces it, and
    that one becomes `previous-best/`."""

    def __init__(self, folder: RunFolder, save: Callable[[Location], object]) -> None:
        self._folder, self._save = folder, save
        self._score, self._conditions = -math.inf, None
        # The latest iteration, its score, and the conditions that it was earned under.
        self._candidate: tuple[int, float, str | None] | None = None
        self._hashed: tuple[AlgorithmConfig, str] | None = None  # A config, and its conditions.
        with suppress(CheckpointError, ConfigError):
            best = Checkpoint(folder.path / BEST)
            saved, summary = best.data("config"), best.summary
            known, iteration = folder.record.best_conditions, summary["training_iteration"]
            self._conditions = known[iteration] if iteration in known else _conditions(saved)
            measure = "evaluation" if saved["evaluation_interval"] else "episode"
            if (score := summary[f"{measure}_return_mean"]) is not None:
                self._score = float(score)

    def note_changes(
        self, changed_keys: Iterable[str], config: AlgorithmConfig, episodes: int
    ) -> None:
        """After a change of env settings at `episodes`, the training mean is a mixture until the
        episodes in play and a whole window of new ones have ended."""
        if episodes and any(key.partition(".")[0] in _ENV_KEYS for key in changed_keys):
            settings = config.settings
            in_play = max(1, settings.num_env_runners) * config.num_envs_per_env_runner
            window = settings.metrics_num_episodes_for_smoothing
            self._folder.record.mixed_until = episodes + in_play + window

    def note_result(self, result: Result, before: AlgorithmConfig, after: AlgorithmConfig) -> None:
        """Take an iteration's score, earned under `before`. A callback may have changed that."""
        evaluates, training = bool(before.evaluation_interval), result["env_runners"]
        scores = result.get("evaluation", {}).get("env_runners", {}) if evaluates else training
        score, self._candidate = scores.get("episode_return_mean"), None
        episodes = training.get("num_episodes_lifetime", 0)
        if score is not None and not math.isnan(score) and after.keep_best_checkpoint:
            if self._hashed is None or self._hashed[0] is not before:
                plain = to_plain(_values(before, _DECIDING_KEYS + _DATA_KEYS))
                self._hashed = before, _conditions(plain)
            mixed = not evaluates and episodes < self._folder.record.mixed_until
            conditions = None if mixed else self._hashed[1]
            self._candidate = result["training_iteration"], score, conditions
        if after is not before:
            changes = differences(_values(before, _ENV_KEYS), _values(after, _ENV_KEYS))
            self.note_changes(changes, after, episodes)

    def is_due(self, iteration: int) -> bool:
        """Whether the run, which is now at `iteration`, should replace `best/`."""
        if self._candidate is None or self._candidate[0] != iteration:
            return False
        _, score, conditions = self._candidate
        return conditions is None or conditions != self._conditions or score > self._score

    def save(self) -> None:
        """Replace `best/` with the run as it is now."""
        assert self._candidate is not None
        (iteration, score, conditions), self._candidate = self._candidate, None
        record, is_there = self._folder.record, (self._folder.path / BEST / MANIFEST).exists()
        if is_there and self._conditions not in (None, conditions):
            self._folder.copy(BEST, PREVIOUS_BEST)
        # The record is stored first, and must suit the old best/ too in case a kill comes between.
        record.best_conditions[iteration] = conditions
        self._folder.save(BEST, self._save)
        record.best_conditions = {iteration: conditions}
        self._score, self._conditions = score, conditions


def _values(config: AlgorithmConfig, keys: tuple[str, ...]) -> dict[str, Any]:
    values = config.to_dict()
    return {key: values[key] for key in keys if key in values}


def _conditions(plain: Mapping[str, Any]) -> str:
    """A hash of the kind of score that these saved settings rank by, and of the env it is from."""
    values = from_plain(without_code({key: plain[key] for key in _DECIDING_KEYS}), load=None)
    if evaluates := bool(values["evaluation_interval"]):
        values = changed(values, values["evaluation_config"])
    env = without_code(to_plain([values.get(key) for key in _ENV_KEYS]))
    if evaluates and (values["env"] is None or plain.get("evaluation_estimator", "auto") != "auto"):
        env = without_code([plain.get(key) for key in _DATA_KEYS])  # It is an estimate.
    return hashlib.sha256(json.dumps([evaluates, env], sort_keys=True).encode()).hexdigest()[:16]
