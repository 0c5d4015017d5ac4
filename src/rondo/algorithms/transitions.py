"""Replay learners of one policy, which learn from batches of (obs, action, reward, next obs)."""

import numpy as np

from rondo.algorithms.learner import Assignment
from rondo.algorithms.off_policy import OwnSettings, ReplayLearner
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.stored import StoredObservations
from rondo.experience.replay import Transitions
from rondo.maths.trees import Array, Columns, take
from rondo.sampling.recording import Recording


class TransitionLearner(ReplayLearner[OwnSettings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        ((self.policy_id, self.policy),) = self.policies.items()
        self.network, layout = self.policy.network, self.policy.layout
        self.kernels = self.fuses(self.policy)
        self.optimiser = Adam(self.network, self.policy_id, self.kernels)
        self.optimisers.append(self.optimiser)
        self.stored = StoredObservations(self.policy)
        self.recording, self.history = Recording(self.stored.split), self.stored.history
        action = np.zeros((1, layout.num_choices + layout.num_values), np.float32)
        self.replay = self.make_replay(
            {
                **self.stored.example(),
                "action_mask": np.ones((1, layout.num_logits), bool),
                "actions": layout.narrow(action),
                "rewards": np.zeros(1, np.float32),
            }
        )

    def batch_of(self, sampled: Transitions) -> Columns:
        """`rewards` sum up to n steps, and `discounts` is what `next_obs` then counts for."""
        columns, count = self.replay.columns, len(sampled.rows)
        both = self.stored.recall(self.replay, np.concatenate([sampled.rows, sampled.next_rows]))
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

    def gradient_of(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        return self.backward(self.tensors(batch))

    def update(self, transitions: Transitions) -> Array | None:
        loss, metrics, errors = self.gradient_of(self.batch_of(transitions))
        norm = self.apply_gradients(loss)
        self.metrics[self.policy_id].add({**metrics, "total_loss": loss, "grad_norm": norm})
        return errors
