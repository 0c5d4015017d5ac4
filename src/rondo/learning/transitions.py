"""From a replay of one policy's rows to batches of (obs, action, reward, next obs)."""

import numpy as np

from rondo.envs.spaces import allocate
from rondo.experience.replay import Replay
from rondo.experience.samplers import Relabelling, Sequences, Transitions
from rondo.maths.trees import Array, Columns, Tree, map_tree, put, take
from rondo.networks.recurrent import History
from rondo.policy.neural import NeuralPolicy


class TransitionBatches:
    """The default transform. Replay keeps the input of the connector at `split`, and the
    connectors from there on run again on each sample, with today's statistics."""

    def __init__(self, policy: NeuralPolicy, raw: bool = False) -> None:
        """With `raw`, replay keeps the env's own observations, and all connectors run again."""
        self._policy, pipeline = policy, policy.env_to_module
        self.split = 0 if raw else pipeline.replay_split()
        self.history = sum(connector.lookback or 0 for connector in pipeline[self.split :])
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
        if size := self._policy.network.state_size:
            columns["state_in"] = np.zeros((1, size), np.float32)
        action = np.zeros((1, layout.num_choices + layout.num_values), np.float32)
        return columns | {
            "action_mask": np.ones((1, layout.num_logits), bool),
            "actions": layout.to_action_dtype(action),
            "rewards": np.zeros(1, np.float32),
        }

    def __call__(self, replay: Replay, sampled: Transitions) -> Columns:
        """The batch. `rewards` sum up to n steps, and `discounts` weigh the value of `next_obs`."""
        columns, count = replay.columns, len(sampled.rows)
        if sampled.sequences is not None:
            seen = self._of_sequences(replay, sampled.sequences)
        else:
            rows = np.concatenate([sampled.rows, sampled.next_rows])
            both = self.reconstruct(replay, rows, sampled.relabelling)
            seen = {"obs": take(both, slice(count)), "next_obs": take(both, slice(count, None))}
        return seen | {
            "action_mask": take(columns["action_mask"], sampled.rows),
            "next_action_mask": take(columns["action_mask"], sampled.next_rows),
            "actions": columns["actions"][sampled.rows],
            "rewards": sampled.rewards,
            "discounts": sampled.discounts,
            "weights": sampled.weights,
        }

    def _of_sequences(self, replay: Replay, sequences: Sequences) -> Columns:
        obs, lengths = self.reconstruct(replay, sequences.rows), sequences.lengths
        mask = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: Array) -> Array:
            steps = np.zeros((*mask.shape, *rows.shape[1:]), rows.dtype)
            steps[mask] = rows
            return steps

        return {
            "obs": take(obs, sequences.now),
            "next_obs": take(obs, sequences.next),
            "sequences": {
                "obs": map_tree(padded, obs),
                "state_in": replay.columns["state_in"][sequences.rows[lengths.cumsum() - lengths]],
                "mask": mask,
                "rows": sequences.now,
                "next_rows": sequences.next,
            },
        }

    def reconstruct(self, replay: Replay, rows: Array, new: Relabelling | None = None) -> Tree:
        """These entries' observations, as the acting policy's network would see them now. `new`
        has goals for some in the first half, and for their successors in the second."""

        def stored(at: Array) -> Tree:
            obs = take(replay.columns["obs"], at)
            if new is not None:
                put(obs["desired_goal"], new.which, new.goals)
                put(obs["desired_goal"], new.which + len(at) // 2, new.goals)
            return obs

        if not self._needs_context:
            return self._policy.env_to_module(stored(rows), span=self._span)
        steps = [
            (stored(at), take(replay.columns["context"], at), first)
            for at, first in replay.history(rows, self.history)[0]
        ]
        return self._policy.rerun(steps, self.split)


def with_histories(batch: Columns) -> Columns:
    """A batch of tensors as the loss gets it: if it has `sequences`, then `obs` and `next_obs` are
    each a `History` in them."""
    if (sequences := batch.pop("sequences", None)) is None:
        return batch
    steps = sequences["obs"], sequences["state_in"], sequences["mask"]
    now = History(*steps, sequences["rows"])
    later = now.at(sequences["next_rows"])
    return batch | {"obs": now, "next_obs": later}
