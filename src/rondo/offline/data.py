"""An offline run's data, and the env that plays it back.

BC and MARWIL learn from that env, so their rows pass through the very connectors, memories and
tables that live ones do.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import gymnasium
import numpy as np

from rondo.config.inputs import LOST_FRAME, is_table
from rondo.envs.spaces import Space
from rondo.errors import ConfigError, logger
from rondo.maths.trees import Array, Tree, map_tree
from rondo.offline.files import MissingData
from rondo.offline.forms import Codec, DataForm
from rondo.offline.log import Log
from rondo.offline.minari_dataset import Dataset
from rondo.offline.tables import announce, read_table

_SAMPLE_ROWS = 4096  # Of held-out episodes, for a loss in every iteration.


class _Known(NamedTuple):
    form: DataForm
    may_be_missing: bool
    reads: bool


_known = ContextVar[_Known | None]("known", default=None)


@contextmanager
def keeping_to(form: DataForm | None, may_be_missing: bool, reads: bool = True) -> Iterator[None]:
    """A block in which a run's data must have the form that its policy knows. If the data may be
    missing, or is not to be read, the run is built on that form alone, and cannot train."""
    token = _known.set(None if form is None else _Known(form, may_be_missing, reads))
    try:
        yield
    finally:
        _known.reset(token)


@dataclasses.dataclass(frozen=True)
class _Absent:
    """A stand-in for the data of a run that was opened without it. Reading it raises."""

    name: str
    form: DataForm
    reason: str
    size = 0

    def episode(self, index: int) -> NoReturn:
        raise ConfigError(f"This run was opened without its data. {self.reason}")

    to_log = episode


class OfflineData:
    """The data of an offline run, with its episodes split into `training` and `held_out` ones.

    Args:
        settings: those of an offline algorithm.
        env_spaces: gives the observation and action spaces of the run's env, if it has one.
    """

    def __init__(self, settings: Any, env_spaces: Callable[[], tuple[Space, Space] | None]) -> None:
        self.source = _open(settings, env_spaces, _known.get())
        self.name, self.form = self.source.name, self.source.form
        # The same split for every seed, so that their held-out losses can be compared.
        order = np.random.default_rng(0).permutation(self.source.size)
        count = int(settings.held_out_share * len(order))
        self.held_out, self.training = order[:count], np.sort(order[count:])

    @property
    def is_absent(self) -> bool:
        """Whether the run was opened without it."""
        return isinstance(self.source, _Absent)

    def require(self) -> None:
        """Raise a `ConfigError` if the run was opened without its data."""
        if self.is_absent:
            self.source.episode(0)

    @cached_property
    def log(self) -> Log:
        """All the episodes, in memory."""
        log: Log = self.source.to_log(None)
        return log

    @cached_property
    def training_rows(self) -> Array:
        """The rows of the training episodes whose outcome the log has."""
        rows = rows_with_outcomes(self.log, self.training)
        if not len(rows):
            raise ConfigError(f"No row of {self.name} is followed by another, or ends an episode.")
        return rows

    @cached_property
    def held_out_log(self) -> Log:
        """The held-out episodes, in memory."""
        log: Log = self.source.to_log(np.sort(self.held_out))
        return log

    @cached_property
    def held_out_sample(self) -> Log | None:
        """The first few held-out episodes, if there are any."""
        count = rows = 0
        while count < len(self.held_out) and rows < _SAMPLE_ROWS:
            rows += len(self.source.episode(self.held_out[count]).rewards)
            count += 1
        return self.source.to_log(self.held_out[:count]) if count else None


def rows_with_outcomes(log: Log, episodes: Array) -> Array:
    """The episodes' rows, but for the last of one that is cut off with no final observation."""
    rows = log.rows_of(episodes)
    if log.finals is not None or log.terminated.all():
        return rows
    known: Array = rows[~log.is_last(rows) | log.terminated[log.episode_of[rows]]]
    return known


def _open(settings: Any, env_spaces: Callable[[], Any], known: _Known | None) -> Any:
    source = settings.input_
    if known is not None and not known.reads:
        return _Absent(settings.dataset, known.form, "It is open only to be played.")
    try:
        if source == LOST_FRAME:
            raise MissingData(f"input_ was {LOST_FRAME}.")
        if is_table(source):
            return _table(settings, env_spaces(), known and known.form)
        if settings.columns or settings.action_space is not None:
            raise ConfigError(f"columns and action_space are for tables, and {source} is none.")
        return Dataset(source).checked()
    except MissingData as missing:
        if known is None or not known.may_be_missing:
            raise
        reason = f"{missing} To train or estimate, give input_ again in overrides (--set)."
        logger.warning("The run opens without its data, so its policy can only act. %s", reason)
        return _Absent(settings.dataset, known.form, reason)


def _table(settings: Any, env: tuple[Space, Space] | None, form: DataForm | None) -> Log:
    given = settings.action_space
    if env is not None and given not in (None, env[1]):
        raise ConfigError(f"action_space is {given}, and the env's is {env[1]}. Leave it out.")
    known: Any = [None if s is None else Codec((), s) for s in env or (None, given)]
    if form is not None and given in (None, form.actions.space):
        known = form.obs, form.actions
    translates = env is None if form is None else form.translates
    log = read_table(settings.input_, settings.columns, known, translates, settings.needs_rewards)
    if not translates and log.form.labels:
        raise ConfigError(
            f"{log.name} holds labels, and the env takes and gives numbers. Put its numbers in the "
            "table, or leave the env out."
        )
    if form is None:
        announce(log)
    return log


class DatasetEnv(gymnasium.Env[Any, Any]):
    """An env that plays training episodes back. Its seed picks one, and it ignores actions."""

    def __init__(self, data: OfflineData) -> None:
        self._data = data
        self.observation_space, self.action_space = data.form.obs.space, data.form.actions.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start the recorded episode that the seed picks."""
        episodes = self._data.training
        self._episode = self._data.source.episode(int(episodes[(seed or 0) % len(episodes)]))
        self._step = 0
        return self._look()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The next recorded step, whatever the action."""
        episode = self._episode
        self._step += 1
        obs, info = self._look()
        over = self._step == len(episode.rewards)
        flags = over and episode.terminated, over and not episode.terminated
        return obs, episode.rewards[self._step - 1], *flags, info

    def _look(self) -> tuple[Any, dict[str, Any]]:
        masks = self._episode.masks
        info = {} if masks is None else {"action_mask": masks[self._step]}
        return self._row(self._episode.observations), info

    def recorded_action(self) -> Any:
        """The action that was taken at this step."""
        return self._row(self._episode.actions)

    def _row(self, column: Tree) -> Any:
        return map_tree(lambda leaf: leaf[self._step], column)
