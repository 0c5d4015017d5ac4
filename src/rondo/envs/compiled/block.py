"""The memory of one compiled env: a block of 8-byte words, which kernels know by its address.

    header | action | observation | state

The header's words are named below. The words from ELAPSED on are the episode's whole state.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree

CODE, SIZE, PARAMS, NUM_PARAMS, LIMIT, WRAPPERS_LIMIT, ELAPSED, RANDOM, REWARD, HEADER = range(10)
TERMINATED, TRUNCATED, FAULT = 1, 2, 4  # The bits of what an env's code returns.
NO_LIMIT = 2**62
_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Layout:
    """Where a block keeps the action and the observation of these spaces, and in what form."""

    def __init__(self, observation_space: Space, action_space: Space, owner: str) -> None:
        if not isinstance(action_space, _ARRAYS):
            raise ConfigError(
                f"The action space of {owner} is {action_space}. A compiled env takes Discrete, "
                "MultiDiscrete, MultiBinary or Box."
            )
        self.action_shape = action_space.shape or ()
        self.action_dtype = np.dtype(np.float64 if action_space.dtype.kind == "f" else np.int64)
        self.obs_dtype = _dtype_of(observation_space, owner)
        self.obs_at = HEADER + math.prod(self.action_shape)
        self.obs_words = math.ceil(self.obs_dtype.itemsize / 8)
        self.state_at = self.obs_at + self.obs_words
        self._row = np.dtype(
            {"names": ["obs"], "formats": [self.obs_dtype], "itemsize": 8 * self.obs_words}
        )

    def actions(self, words: Array) -> Array:
        """A view of rows of words as a batch of actions."""
        return words.view(self.action_dtype).reshape(len(words), *self.action_shape)

    def observations(self, words: Array) -> Tree:
        """A view of rows of words as a batch of observations."""
        return _as_tree(words.view(self._row)["obs"][:, 0])


def _as_tree(rows: Array) -> Tree:
    return {key: _as_tree(rows[key]) for key in rows.dtype.names} if rows.dtype.names else rows


def _dtype_of(space: Any, owner: str) -> np.dtype[Any]:
    if isinstance(space, spaces.Dict) and space and all(type(key) is str for key in space):
        return np.dtype([(k, _dtype_of(part, owner)) for k, part in space.items()], align=True)
    if not isinstance(space, _ARRAYS) or space.dtype == np.float16 or space.dtype.itemsize > 8:
        raise ConfigError(
            f"The observation space of {owner} holds {space}. A compiled env takes Box (but not of "
            "float16), Discrete, MultiDiscrete and MultiBinary, or Dicts of them with string keys."
        )
    return np.dtype((space.dtype, space.shape))
