"""What replay keeps of a policy's observations, and how they become network input again."""

import numpy as np

from rondo.envs.spaces import allocate
from rondo.experience.replay import Replay
from rondo.maths.trees import Array, Columns, Tree, take
from rondo.policy.neural import NeuralPolicy


class StoredObservations:
    def __init__(self, policy: NeuralPolicy) -> None:
        self._policy = policy
        self.split, self.history = policy.env_to_module.replay_split()
        rerun = policy.env_to_module[self.split :]
        self._needs_context = not all(getattr(c, "ignores_context", False) for c in rerun)

    def example(self) -> Columns:
        columns = {"obs": allocate(self._policy.env_to_module.space_before(self.split), 1)}
        if self._needs_context:
            columns["context"] = {
                "agents": np.zeros(1, np.int32),
                "rewards": np.zeros(1, np.float32),
                "previous_actions": np.zeros((1, self._policy.layout.width), np.float32),
            }
        return columns

    def recall(self, replay: Replay, rows: Array) -> Tree:
        """What the acting policy would see of these entries now."""
        obs = replay.columns["obs"]
        if not self._needs_context:
            return self._policy.env_to_module(take(obs, rows), span=range(self.split, 2**31))
        steps = [
            (take(obs, at), take(replay.columns["context"], at), first)
            for at, first in replay.history(rows, self.history)[0]
        ]
        return self._policy.rerun(steps, self.split)
