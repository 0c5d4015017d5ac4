"""A local Minari dataset, read an episode at a time."""

import importlib.util
import os
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rondo.envs.spaces import (
    ValueChecker,
    allocate,
    check_supported,
    mask_rows,
    num_options,
    with_stand_ins,
    write,
)
from rondo.errors import ConfigError, RondoError, describe
from rondo.maths.trees import Array
from rondo.offline.files import MissingData
from rondo.offline.forms import DataForm
from rondo.offline.log import Log, RecordedEpisode

DATASET_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")
_CACHE_BYTES = 2**27


def require_minari() -> None:
    """Raise a `ConfigError` unless the packages for offline data are installed."""
    if missing := [
        name for name in ("minari", "h5py", "PIL") if not importlib.util.find_spec(name)
    ]:
        raise ConfigError(
            f"Offline data needs {missing[0]}: pip install '.[offline]' in a clone of Rondo"
        )


def minari_root() -> Path:
    """The folder in which Minari keeps datasets by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


class Dataset:
    """A Minari dataset on disk, with a cache of the latest episodes up to a fixed budget."""

    def __init__(self, name: str) -> None:
        require_minari()
        given = Path(name).expanduser()
        folders = given / "data", given, minari_root() / name / "data"
        found = [folder for folder in folders if (folder / "metadata.json").is_file()]
        if not found:
            raise MissingData(
                f"There is no Minari dataset {name!r}: neither {given} nor {minari_root() / name} "
                "holds data/metadata.json. `rondo record` makes one. For a folder of tables, give "
                "a glob such as logs/*.csv."
            )
        self.name, self._folder = name, found[0].resolve()
        self._open()

    def _open(self) -> None:
        from minari.dataset.minari_storage import MinariStorage

        self._cache: OrderedDict[int, RecordedEpisode] = OrderedDict()
        self._cached_bytes = 0
        with self._reading("its description"):
            metadata = MinariStorage.read_raw_metadata(self._folder)
            # Without them Minari would make the env that the file names, and so run its code.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("it does not state its spaces")
            self._storage = MinariStorage.read(self._folder)
            self.size = int(metadata["total_episodes"])
        self.observation_space = with_stand_ins(self._storage.observation_space)
        self.action_space = self._storage.action_space
        for kind, space in ("observation", self.observation_space), ("action", self.action_space):
            check_supported(space, f"The {kind} space of dataset {self.name}")
        self.form = DataForm.of(self.observation_space, self.action_space)
        if self.size < 1:
            raise ConfigError(f"The dataset {self.name} is empty: it has no episodes.")

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "_folder": self._folder}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except RondoError:
            raise
        except Exception as error:
            raise ConfigError(
                f"The dataset {self.name} is damaged, in {what} ({describe(error)})."
            ) from error

    def episode(self, index: int) -> RecordedEpisode:
        """The episode at `index`, from the cache or the disk."""
        if (index := int(index)) not in self._cache:
            with self._reading(f"episode {index}"):
                (stored,) = self._storage.get_episodes([index])
                self._cache[index] = self._checked(stored)
            self._cached_bytes += self._cache[index].nbytes
            while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
                self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return self._cache[index]

    def checked(self) -> "Dataset":
        """This dataset, once every episode has been read, so that damage shows early."""
        for index in range(self.size):
            self.episode(index)
        return self

    def to_log(self, episodes: Array | None = None) -> Log:
        """These episodes, or all, in memory."""
        indices = range(self.size) if episodes is None else episodes.tolist()
        return Log.of(self.name, self.form, [self.episode(index) for index in indices])

    def _checked(self, stored: dict[str, Any]) -> RecordedEpisode:
        rewards = np.asarray(stored["rewards"], np.float64).ravel()
        steps, columns = len(rewards), []
        if not steps or not np.isfinite(rewards).all():
            raise ValueError("a reward is not finite" if steps else "it is empty")
        for name, space, rows in (
            ("observations", self.observation_space, steps + 1),
            ("actions", self.action_space, steps),
        ):
            columns.append(allocate(space, rows))
            write(columns[-1], slice(None), stored[name], f"the column of {name}")
            ValueChecker(space).check(columns[-1], f"the column of {name}")
        masks = (stored.get("infos") or {}).get("action_mask")
        if masks is not None:
            masks = mask_rows(masks, steps + 1, num_options(self.action_space))
        if len(stored["terminations"]) != steps:
            raise ValueError("its columns differ in length")
        return RecordedEpisode(
            columns[0], columns[1], rewards.tolist(), bool(stored["terminations"][-1]), masks
        )
