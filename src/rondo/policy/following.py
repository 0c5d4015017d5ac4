"""Showing a policy the situations of a log, in the order in which they arose."""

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
    """Rows, and a slot for each that it shares with the rest of its episode if `in_order`."""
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
    """For a few rows at a time: which they are, what the policy observes there, and what it would
    do, greedily unless it has a `generator`. Its memory is of what the log did."""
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
