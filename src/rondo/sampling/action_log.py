"""Bringing unfinished episodes back by replaying their seeds and actions, so that no env needs
saving. Compiled envs keep all their state in arrays, which are saved as they are."""

import zlib
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from rondo.envs.arrays import ArrayBatch
from rondo.envs.batch import EnvBatch, Moves
from rondo.envs.compiled.batch import CompiledBatch
from rondo.maths.trees import (
    State,
    concatenate,
    leaves,
    take,
    tree_from_state,
    tree_to_state,
)

LONGEST_REPLAY = 30_000  # Steps of one episode.


class ActionLog:
    """The moves of every step since the oldest unfinished episode began."""

    def __init__(self, envs: EnvBatch) -> None:
        self._envs = envs
        self.steps: deque[Moves] = deque(
            maxlen=0 if isinstance(envs, ArrayBatch) else LONGEST_REPLAY
        )

    def trim(self) -> None:
        """Drop the steps that lie before every unfinished episode."""
        for _ in range(len(self.steps) - self._longest_episode() if self.steps else 0):
            self.steps.popleft()

    def _longest_episode(self) -> int:
        return max(0, self._envs.steps - int(min(self._envs.started_at)))

    def get_state(self) -> State:
        """The logged actions, or an `obstacle`: the reason why they cannot be replayed."""
        envs = self._envs
        if isinstance(envs, CompiledBatch):
            return {"compiled": envs.get_state()}
        if not envs.can_restore_episodes:
            return {"obstacle": "a vector env resets itself, so its episodes cannot be replayed"}
        if self._longest_episode() > len(self.steps):
            return {"obstacle": f"an episode was longer than {LONGEST_REPLAY} steps"}
        by_group: dict[int, list[Any]] = {}
        for step, moves in enumerate(self.steps, envs.steps - len(self.steps)):
            for slots, actions, *_ in moves:
                group = envs.group_of_slot[slots[0]]
                by_group.setdefault(group, []).append((np.full(len(slots), step), slots, actions))
        return {
            "steps": envs.steps,
            "started_at": list(envs.started_at),
            "moves": [tree_to_state(concatenate(moves)) for moves in by_group.values()],
            "checksum": self._checksum(),
        }

    def replay(self, state: State, seeds: Sequence[int]) -> str | None:
        """Play the saved episodes again. If they do not come back, return the reason."""
        if "obstacle" in state:
            return str(state["obstacle"])
        if isinstance(self._envs, CompiledBatch) and "compiled" in state:
            return self._envs.set_state(state["compiled"])
        if isinstance(self._envs, ArrayBatch) or "compiled" in state:
            return "they were played in another kind of env"
        envs, now, started_at = self._envs, state["steps"], state["started_at"]
        differs = "the env did not repeat itself, given the same seed and actions"
        envs.steps = min(started_at)
        log: list[Moves] = [[] for _ in range(envs.steps, now)]
        for saved in state["moves"]:
            steps, slots, actions = tree_from_state(saved)
            for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps)) + 1):
                if steps[rows[0]] >= envs.steps:
                    log[steps[rows[0]] - envs.steps].append((slots[rows], take(actions, rows)))
        for moves in chain(log, [None]):
            for env, start in enumerate(started_at):
                if start == envs.steps:
                    envs.reset(env, seeds[env])
            begun = [env for env, start in enumerate(started_at) if start <= envs.steps]
            if moves is not None and envs.step(envs.by_slot(moves), begun).finished:
                return differs
        self.steps.clear()
        self.steps.extend(log)
        return None if self._checksum() == state["checksum"] else differs

    def _checksum(self) -> int:
        arrays = [np.array(self._envs.returns)]
        for observations in self._envs.pending_observations():
            arrays += [observations.slots, *leaves(observations.obs)]
        return zlib.crc32(b"".join(array.tobytes() for array in arrays))
