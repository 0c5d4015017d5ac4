"""Running a policy on the observations of logged episodes."""

from collections.abc import Iterator

import numpy as np

from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import mask_rows
from rondo.maths.trees import Array, Columns, Tree, take
from rondo.offline.log import Log
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy

_ROWS = 4096  # At a time.


def _steps(log: Log, in_order: bool) -> Iterator[tuple[Array, Array]]:
    """Batches of row indices and their memory slots. With `in_order`, each episode keeps one slot
    and advances a step at a time."""
    if not in_order:
        for start in range(0, len(log), _ROWS):
            rows = np.arange(start, min(start + _ROWS, len(log)))
            yield rows, rows - start
        return
    for start in range(0, log.size, _ROWS):
        lengths = log.lengths[start : start + _ROWS]
        for step in range(lengths.max()):
            slots = np.flatnonzero(lengths > step)
            yield log.starts[start + slots] + step, slots


def follow(
    policy: Policy, log: Log, generator: np.random.Generator | None = None
) -> Iterator[tuple[Array, Columns, Tree]]:
    """Batches of the log's row indices, the policy's inputs there, and the actions it would take.

    It acts greedily unless it has a `generator`. Its memory holds the logged actions, not its own.
    """
    memory = Memory(_ROWS)
    for rows, slots in _steps(log, policy.has_memory):
        first = log.steps_of(rows) == 0
        masks = None if log.masks is None else log.masks[rows]
        obs, rewards = take(log.obs, rows), log.rewards[rows - 1] * ~first
        if masks is None and isinstance(obs, dict) and "action_mask" in obs:
            masks = mask_rows(obs["action_mask"], len(rows))
        observed = policy.preprocess(Observations(slots, obs, rewards, first, masks), memory)
        _, actions = policy.select_actions(observed, policy.noise(generator, len(rows)), memory)
        if isinstance(policy, NeuralPolicy) and policy.has_memory and "context" in observed:
            logged = policy.as_network_actions(take(log.actions, rows))
            memory.write("previous_actions", slots, policy.layout.encode(logged))
        yield rows, observed, actions
