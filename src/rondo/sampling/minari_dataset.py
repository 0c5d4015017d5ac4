"""Offline input: a local Minari dataset, read an episode at a time and played back as an env.

So recorded rows pass through the very connectors, memories and tables that live ones do.
"""

import importlib.util
import os
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rondo.envs.sources import EnvSource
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
from rondo.maths.trees import Array, Tree, leaves, map_tree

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


@dataclass(frozen=True)
class RecordedEpisode:
    """One checked episode of a dataset."""

    observations: Tree  # One more than the rest.
    actions: Tree
    rewards: list[float]
    terminated: bool  # One that merely stops counts as truncated.
    masks: Array | None

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes."""
        return int(
            sum(leaf.nbytes for leaf in leaves((self.observations, self.actions)))
        ) + 32 * len(self.rewards)


class Dataset:
    """A Minari dataset on disk, with a cache of the latest episodes up to a fixed budget."""

    def __init__(self, name: str) -> None:
        require_minari()
        given = Path(name).expanduser()
        folders = given / "data", given, minari_root() / name / "data"
        found = [folder for folder in folders if (folder / "metadata.json").is_file()]
        if not found:
            raise ConfigError(
                f"There is no Minari dataset {name!r}: neither {given} nor {minari_root() / name} "
                "holds data/metadata.json. `rondo record` makes one."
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
        self.observation_space, self.action_space = (
            with_stand_ins(self._storage.observation_space),
            self._storage.action_space,
        )
        for kind, space in ("observation", self.observation_space), ("action", self.action_space):
            check_supported(space, f"The {kind} space of dataset {self.name}")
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
        if index not in self._cache:
            with self._reading(f"episode {index}"):
                (stored,) = self._storage.get_episodes([index])
                self._cache[index] = self._checked(stored)
            self._cached_bytes += self._cache[index].nbytes
            while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
                self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return self._cache[index]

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


class DatasetEnv(gymnasium.Env[Any, Any]):
    """An env that plays a dataset back. Its seed picks the episode, and it ignores actions."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start the recorded episode that the seed picks."""
        self._episode, self._step = self._dataset.episode((seed or 0) % self._dataset.size), 0
        return self._look()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The next recorded step, whatever the action."""
        episode = self._episode
        self._step += 1
        over, (obs, info) = self._step == len(episode.rewards), self._look()
        return (
            obs,
            episode.rewards[self._step - 1],
            over and episode.terminated,
            over and not episode.terminated,
            info,
        )

    def _look(self) -> tuple[Any, dict[str, Any]]:
        masks = self._episode.masks
        return self._row(self._episode.observations), {} if masks is None else {
            "action_mask": masks[self._step]
        }

    def recorded_action(self) -> Any:
        """The action that was taken at this step."""
        return self._row(self._episode.actions)

    def _row(self, column: Tree) -> Any:
        return map_tree(lambda leaf: leaf[self._step], column)


def dataset_source(name: str) -> EnvSource:
    """A source of `DatasetEnv` envs. It reads every episode first, so damage shows early."""
    dataset = Dataset(name)
    for index in range(dataset.size):
        dataset.episode(index)
    return EnvSource(f"dataset {name}", lambda env_config: DatasetEnv(dataset), takes_dict=True)
