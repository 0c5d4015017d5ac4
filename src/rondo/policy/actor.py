"""Playing a policy by hand, one observation at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rondo.envs.batch import Observations
from rondo.envs.spaces import SpaceMismatch, ValueChecker, mask_rows, split, stack
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree

if TYPE_CHECKING:
    from rondo.policy.policy import Policy


class Actor:
    """One agent in one episode. Make a new one for the next episode."""

    def __init__(self, policy: "Policy", seed: int | None) -> None:
        self._policy, self._seed = policy, seed
        self._generator: np.random.Generator | None = None
        self._first = True

    def act(
        self,
        obs: Any,
        reward: float = 0.0,
        info: Mapping[str, Any] | None = None,
        explore: bool = False,
    ) -> Any:
        """The env-ready action for a raw observation. `reward` is what the last action earned,
        and `info` may hold an `action_mask`."""
        policy, generator = self._policy, None
        if explore or policy.always_explores:
            generator = self._generator = self._generator or np.random.default_rng(self._seed)
        observed = policy.observe(self._as_batch(obs, reward, info or {}))
        _, actions = policy.decide(observed, policy.noise(generator, 1))
        self._first = False
        return split(policy.action_space, actions)[0]

    def _as_batch(self, obs: Any, reward: float, info: Mapping[str, Any]) -> Observations:
        space = self._policy.observation_space
        try:
            batch = stack(space, [obs])
            ValueChecker(space).check(batch)
            masks = self._mask(batch, info)
        except SpaceMismatch as mismatch:
            raise ConfigError(f"This policy observes {space}, but {mismatch}.") from None
        rewards, first = np.array([reward], float).reshape(1), np.array([self._first])
        return Observations(np.zeros(1, np.int64), batch, rewards, first, masks)

    def _mask(self, batch: Tree, info: Mapping[str, Any]) -> Array | None:
        for holder in batch, info:
            if isinstance(holder, Mapping) and "action_mask" in holder:
                return mask_rows(holder["action_mask"], 1, self._policy.layout.num_logits)
        return None
