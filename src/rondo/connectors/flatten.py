"""Observations of any space as one float32 vector."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.base import Connector
from rondo.envs.spaces import Space, choices_of, space_tree
from rondo.maths.trees import Array, Tree, leaves


class FlattenObservations(Connector):
    """Joins all leaves, with Dicts in the order of their sorted keys. Discrete and MultiDiscrete
    leaves become one-hot."""

    def output_space(self, space: Space) -> Space:
        # For each leaf that becomes one-hot: its width, and where each choice's option 0 lands.
        self._one_hots: list[tuple[int, Array] | None] = []
        size = 0
        for leaf in leaves(space_tree(space)):
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                sizes, starts = choices_of(leaf)
                self._one_hots.append((int(sizes.sum()), np.cumsum(sizes) - sizes - starts))
                size += int(sizes.sum())
            else:
                self._one_hots.append(None)
                size += math.prod(leaf.shape)
        self._is_flat = space.dtype == np.float32 and space.shape == (size,)
        return spaces.Box(-np.inf, np.inf, (size,))

    def __call__(self, batch: Tree, context: Any) -> Tree:
        if self._is_flat:
            return batch
        parts = []
        for leaf, one_hot in zip(leaves(batch), self._one_hots, strict=True):
            flat = leaf.reshape(len(leaf), -1)
            if one_hot is not None:
                width, offsets = one_hot
                flat, columns = np.zeros((len(leaf), width), np.float32), flat.astype(int) + offsets
                flat[np.arange(len(leaf))[:, None], columns] = 1
            parts.append(flat)
        return np.concatenate(parts, axis=1, dtype=np.float32)
