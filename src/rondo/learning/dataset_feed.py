"""The feed of learners that draw rows straight from logged experience."""

import numpy as np

from rondo.envs.spaces import mask_rows
from rondo.errors import ConfigError
from rondo.learning.feeds import Feed
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns, State, Tree, concatenate, take
from rondo.offline.log import Log
from rondo.policy.neural import NeuralPolicy

_UPDATES_AT_A_TIME = 50  # Schedules advance once in this many updates.


class DatasetFeed(Feed):
    """A feed that draws rows from a log and runs the `env_to_module` connectors on each batch."""

    needs_runners = False

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        pipeline = self._policy.env_to_module
        has_unlimited_memory = any(
            c.lookback is None and pipeline.memory_of(p) for p, c in enumerate(pipeline)
        )
        if self._policy.network.state_size or has_unlimited_memory:
            raise ConfigError(
                "This algorithm draws single rows, so it takes no memory without a limit. Use "
                ".connectors(env_to_module=[FrameStacking(4)]), or BC or MARWIL."
            )
        self._history = sum(connector.lookback or 0 for connector in pipeline)

    @property
    def _policy(self) -> NeuralPolicy:
        return self.spec.policies[self._key]

    @property
    def steps_per_iteration(self) -> int:
        """The rows of one update."""
        return int(self.settings.train_batch_size)

    def steps_wanted(self) -> int:
        """The rows of several updates."""
        return _UPDATES_AT_A_TIME * self.steps_per_iteration

    def batch_of(self, log: Log, rows: Array, counting: bool = False) -> Columns:
        """The loss's columns for these rows. `counting` updates the connectors' statistics."""
        policy, count = self._policy, len(rows)
        actions = policy.as_network_actions(take(log.actions, rows))
        after, next_masks = log.after(rows)
        raw = concatenate([take(log.obs, rows), after])
        masks = np.ones((2 * count, policy.layout.num_logits), bool)
        if log.masks is not None:
            masks = concatenate([log.masks[rows], next_masks])
        elif isinstance(raw, dict) and "action_mask" in raw:
            masks = mask_rows(raw["action_mask"], 2 * count)
        if not masks.all():  # Some envs do not enforce their masks, so allow the logged action.
            masks[:count] |= policy.layout.encode(actions)[:, : masks.shape[1]] > 0
            masks = policy.layout.usable_mask(masks)
        seen = self._network_inputs(log, rows, raw, counting)
        is_over = log.is_last(rows) & log.terminated[log.episode_of[rows]]
        return {
            "obs": take(seen, slice(count)),
            "next_obs": take(seen, slice(count, None)),
            "action_mask": masks[:count],
            "next_action_mask": masks[count:],
            "actions": actions,
            "rewards": log.rewards[rows].astype(np.float32),
            "discounts": np.float32(self.settings.gamma) * ~is_over,
            "weights": np.ones(count, np.float32),
        }

    def _network_inputs(self, log: Log, rows: Array, raw: Tree, counting: bool) -> Tree:
        """`raw` after the connectors. It holds the rows' observations, then their next ones."""
        policy = self._policy
        if policy.env_to_module.is_plain:
            return policy.env_to_module(raw)
        t = log.steps_of(rows)
        at, depth = np.append(rows, rows + 1), np.append(t, t + 1)
        steps = []
        for back in range(self._history + 1):
            here, first = at - np.minimum(back, depth), depth <= back
            previous = policy.as_network_actions(take(log.actions, here - 1))
            context = {
                "agents": np.zeros(len(at), np.int32),
                "rewards": (log.rewards[here - 1] * ~first).astype(np.float32),
                "previous_actions": policy.layout.encode(previous) * ~first[:, None],
                "training": counting and not back,
            }
            steps.append((take(log.obs, here) if back else raw, context, first))
        return policy.rerun(steps[::-1], 0)

    def get_state(self) -> State:
        """Nothing: rows are drawn with the learner's generator."""
        return {}

    def set_state(self, state: State) -> None:
        """Nothing to take back."""
