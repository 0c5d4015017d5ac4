"""From the network's real values to members of the env's Boxes."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.base import Connector
from rondo.envs.spaces import Space, same_form, space_tree
from rondo.maths.trees import Array, Tree, map_tree


class _BoxFit:
    """clip(centre + radius * value), in float64 so that wide bounds do not overflow."""

    def __init__(self, box: spaces.Box, stretch: bool) -> None:
        self.dtype = box.dtype
        self.low, self.high = box.low.astype(np.float64), box.high.astype(np.float64)
        self.rounds = box.dtype.kind != "f"
        # The largest number of a dtype stands for no bound at all.
        limit = 2.0**62 if self.rounds else 1e38
        has_low, has_high = self.low > -limit, self.high < limit
        if self.rounds:
            self.low, self.high = np.maximum(self.low, -limit), np.minimum(self.high, limit)
        # With one bound, -1 or 1 lands on it; with none, values pass as they are.
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        high = np.where(has_high, self.high, np.where(has_low, self.low + 2, 1))
        self.centre = (low + high) / 2 if stretch else np.zeros(box.shape)
        self.radius = (high - low) / 2 if stretch else np.ones(box.shape)

    def __call__(self, values: Array) -> Array:
        values = self.centre + self.radius * values
        values = np.rint(values) if self.rounds else values
        fitted: Array = np.minimum(np.maximum(values, self.low), self.high).astype(self.dtype)
        return fitted


class ClipActions(Connector):
    """Clips each Box of an action to its bounds in `space`, by default the policy's action space,
    and rounds it if it has an integer dtype."""

    ignores_context = True
    stretch = False

    def __init__(self, space: Space | None = None) -> None:
        self.space = space

    def output_space(self, space: Space) -> Space:
        def fit(leaf: Space) -> _BoxFit | None:
            return _BoxFit(leaf, self.stretch) if isinstance(leaf, spaces.Box) else None

        bounded = self.action_space if self.space is None else self.space
        if not same_form(space, bounded):
            raise ValueError(f"it is for actions of {bounded}")
        self.fits = map_tree(fit, space_tree(bounded))
        return bounded

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return map_tree(lambda fit, leaf: leaf if fit is None else fit(leaf), self.fits, batch)

    def invert(self, batch: Tree) -> Tree:
        """The values that give these actions."""

        def unfit(fit: _BoxFit | None, leaf: Array) -> Array:
            return (
                leaf if fit is None else (leaf - fit.centre) / np.where(fit.radius, fit.radius, 1)
            )

        return map_tree(unfit, self.fits, batch)


class UnsquashActions(ClipActions):
    """Stretches -1 to 1 over the bounds of each Box in `space`, and then clips."""

    stretch = True
