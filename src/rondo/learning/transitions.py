"""From a replay of one policy's rows to batches of (obs, action, reward, next obs)."""

import numpy as np

from rondo.envs.spaces import allocate
from rondo.experience.replay import Replay
from rondo.experience.samplers import Transitions
from rondo.maths.trees import Array, Columns, Tree, take
from rondo.policy.neural import NeuralPolicy


class TransitionBatches:
    """The default transform. Replay keeps the input of the connector at `split`, and the
    connectors from there on run again on each sample, with today's statistics."""

    def __init__(self, policy: NeuralPolicy) -> None:
        self._policy, pipeline = policy, policy.env_to_module
        self.split, self.history = pipeline.replay_split()
        self._span = range(self.split, len(pipeline))
        rerun = pipeline[self.split :]
        self._needs_context = not all(getattr(c, "ignores_context", False) for c in rerun)

    def example(self) -> Columns:
        """One row of every column that the replay must keep."""
        layout = self._policy.layout
        columns = {"obs": allocate(self._policy.env_to_module.space_before(self.split), 1)}
        if self._needs_context:
            columns["context"] = {
                "agents": np.zeros(1, np.int32),
                "rewards": np.zeros(1, np.float32),
                "previous_actions": np.zeros((1, layout.width), np.float32),
            }
        action = np.zeros((1, layout.num_choices + layout.num_values), np.float32)
        return columns | {
            "action_mask": np.ones((1, layout.num_logits), bool),
            "actions": layout.to_action_dtype(action),
            "rewards": np.zeros(1, np.float32),
        }

    def __call__(self, replay: Replay, sampled: Transitions) -> Columns:
        """`rewards` sum up to n steps, and `discounts` is what `next_obs` then counts for."""
        columns, count = replay.columns, len(sampled.rows)
        both = self.reconstruct(replay, np.concatenate([sampled.rows, sampled.next_rows]))
        return {
            "obs": take(both, slice(count)),
            "next_obs": take(both, slice(count, None)),
            "action_mask": take(columns["action_mask"], sampled.rows),
            "next_action_mask": take(columns["action_mask"], sampled.next_rows),
            "actions": columns["actions"][sampled.rows],
            "rewards": sampled.rewards,
            "discounts": sampled.discounts,
            "weights": sampled.weights,
        }

    def reconstruct(self, replay: Replay, rows: Array) -> Tree:
        """These entries' observations, as the acting policy's network would see them now."""
        obs = replay.columns["obs"]
        if not self._needs_context:
            return self._policy.env_to_module(take(obs, rows), span=self._span)
        steps = [
            (take(obs, at), take(replay.columns["context"], at), first)
            for at, first in replay.history(rows, self.history)[0]
        ]
        return self._policy.rerun(steps, self.split)
