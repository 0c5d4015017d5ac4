"""Logged episodes, in arrays."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rondo.maths.trees import Array, Tree, concatenate, leaves, put, take
from rondo.offline.forms import DataForm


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
        arrays = leaves((self.observations, self.actions))
        return int(sum(leaf.nbytes for leaf in arrays)) + 32 * len(self.rewards)


@dataclass(frozen=True, eq=False)
class Log:
    """Episodes end to end, with a row for each decision, in the spaces of `form`.

    starts: each episode's first row, and then the number of rows.
    terminated: for each episode, whether nothing followed it.
    finals, final_masks: each episode's last observation and its mask, if the log has them.
    log_probs: of the actions, under the policy that took them, if the log has them.
    """

    name: str
    form: DataForm
    obs: Tree
    actions: Tree
    rewards: Array
    starts: Array
    terminated: Array
    finals: Tree | None = None
    masks: Array | None = None
    final_masks: Array | None = None
    log_probs: Array | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def size(self) -> int:
        """The number of episodes."""
        return len(self.terminated)

    @cached_property
    def lengths(self) -> Array:
        """Each episode's number of rows."""
        return np.diff(self.starts)

    @cached_property
    def episode_of(self) -> Array:
        """Each row's episode."""
        return np.repeat(np.arange(self.size, dtype=np.int32), self.lengths)

    def steps_of(self, rows: Array) -> Array:
        """How many rows of its episode come before each of these."""
        steps: Array = rows - self.starts[self.episode_of[rows]]
        return steps

    def is_last(self, rows: Array) -> Array:
        """Whether each of these rows ends its episode."""
        last: Array = self.starts[self.episode_of[rows] + 1] == rows + 1
        return last

    def rows_of(self, episodes: Array) -> Array:
        """The rows of these episodes, in order."""
        lengths = self.lengths[episodes]
        offsets = self.starts[episodes] - (lengths.cumsum() - lengths)
        rows: Array = np.repeat(offsets, lengths) + np.arange(lengths.sum())
        return rows

    def after(self, rows: Array) -> tuple[Tree, Array | None]:
        """Each row's next observation and mask, or the row's own where the log lacks those."""
        is_last = self.is_last(rows)
        obs = take(self.obs, rows + ~is_last)
        masks = None if self.masks is None else self.masks[rows + ~is_last]
        if self.finals is not None and len(ends := np.flatnonzero(is_last)):
            episodes = self.episode_of[rows[ends]]
            put(obs, ends, take(self.finals, episodes))
            if masks is not None:
                masks[ends] = True if self.final_masks is None else self.final_masks[episodes]
        return obs, masks

    def episode(self, index: int) -> RecordedEpisode:
        """One episode, to be played back."""
        rows = slice(*self.starts[index : index + 2])
        last, mask = self.after(self.starts[index + 1 : index + 2] - 1)
        return RecordedEpisode(
            concatenate([take(self.obs, rows), last]),
            take(self.actions, rows),
            self.rewards[rows].tolist(),
            bool(self.terminated[index]),
            None if self.masks is None else concatenate([self.masks[rows], mask]),
        )

    def to_log(self, episodes: Array | None = None) -> "Log":
        """This log, or a copy of some of its episodes."""
        if episodes is None:
            return self
        rows = self.rows_of(episodes)
        picks = dict.fromkeys(("obs", "actions", "rewards", "masks", "log_probs"), rows)
        picks |= dict.fromkeys(("terminated", "finals", "final_masks"), episodes)
        columns = {k: take(v, at) for k, at in picks.items() if (v := getattr(self, k)) is not None}
        starts = np.append(0, self.lengths[episodes].cumsum())
        return dataclasses.replace(self, starts=starts, **columns)

    @classmethod
    def of(cls, name: str, form: DataForm, episodes: Sequence[RecordedEpisode]) -> "Log":
        """The log of these episodes."""

        def steps_and_ends(columns: list[Tree]) -> list[Tree]:
            return [
                concatenate([take(c, p) for c in columns]) for p in (slice(-1), slice(-1, None))
            ]

        obs, finals = steps_and_ends([episode.observations for episode in episodes])
        masks: list[Tree] = [None, None]
        if given := [episode.masks for episode in episodes if episode.masks is not None]:
            blanks = (np.ones((len(e.rewards) + 1, given[0].shape[1]), bool) for e in episodes)
            pairs = zip(episodes, blanks, strict=True)
            masks = steps_and_ends([blank if e.masks is None else e.masks for e, blank in pairs])
        return cls(
            name,
            form,
            obs,
            concatenate([episode.actions for episode in episodes]),
            np.concatenate([episode.rewards for episode in episodes]),
            np.cumsum([0, *(len(episode.rewards) for episode in episodes)]),
            np.array([episode.terminated for episode in episodes]),
            finals,
            *masks,
        )
