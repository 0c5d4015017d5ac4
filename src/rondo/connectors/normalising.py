"""Connectors that standardise or clip observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.config.fields import checked, number, whole
from rondo.connectors.base import Connector, Context, map_features
from rondo.envs.spaces import Space, space_from_tree, space_tree
from rondo.errors import ConfigError, suggest
from rondo.maths.moments import Moments
from rondo.maths.trees import Array, State, Tree, leaves, map_tree

_EPSILON = 1e-6
_MOST_HELD = 2**20  # Numbers held back before they are counted.


class _Standardiser:
    """One leaf's statistics. New rows are held back until they are a twentieth of all seen, so
    that the first observations count at once, and later ones cost next to nothing."""

    def __init__(self, shape: tuple[int, ...], shared_axes: Sequence[int]) -> None:
        # A Box with no further axis, such as a vector beside the sets, keeps its entries apart.
        self._shared = list(shared_axes) if len(shape) > max(shared_axes, default=-1) + 1 else []
        shape = tuple(1 if axis in self._shared else size for axis, size in enumerate(shape))
        self.total, self.delta = Moments(shape), Moments(shape)
        self._held: list[Array] = []
        self._rows_held = 0
        self.refresh()

    def refresh(self) -> None:
        self.mean, self.scale = self.total.mean, 1 / (self.total.deviation + _EPSILON)

    def see(self, rows: Array) -> None:
        if self._shared:
            rows = np.moveaxis(rows, [1 + axis for axis in self._shared], range(len(self._shared)))
            rows = rows.reshape(-1, *self.mean.shape)
        self._held.append(rows)
        self._rows_held += len(rows)
        if 20 * self._rows_held > self.total.count or self._rows_held * self.mean.size > _MOST_HELD:
            self.count_held()

    def count_held(self) -> None:
        if self._held:
            new = Moments(self.mean.shape)
            new.add(np.concatenate(self._held))
            self._held, self._rows_held = [], 0
            for moments in self.total, self.delta:
                moments.merge(new.count, new.mean, new.squares)
            self.refresh()


class MeanStdFilter(Connector):
    """A connector that standardises observations by the running moments of all runners. Each Box
    becomes (x - mean) / (deviation + 1e-6), clipped to `clip_by_value`.

    Args:
        exclude: keys of a Dict observation to leave as they are, such as a padding mask.
        shared_axes: axes, counted without the row axis, whose entries share their statistics. With
            [0], the members of a set of shape (members, features) are all scaled alike.
    """

    places = ("env_to_module",)

    def __init__(
        self,
        de_mean_to_zero: bool = True,
        de_std_to_one: bool = True,
        clip_by_value: float | None = 10.0,
        *,
        exclude: Sequence[str] | str = (),
        shared_axes: Sequence[int] | int = (),
    ) -> None:
        self.exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        axes = shared_axes if isinstance(shared_axes, Sequence) else [shared_axes]
        self.shared_axes = sorted({checked("shared_axes", axis, whole, least=0) for axis in axes})
        self.de_mean_to_zero, self.de_std_to_one = de_mean_to_zero, de_std_to_one
        limit = np.inf if clip_by_value is None else checked("clip_by_value", clip_by_value, number)
        if limit <= 0:
            raise ConfigError(f"clip_by_value must be above 0, or None, not {clip_by_value}.")
        self.limit = limit
        self._parts: list[_Standardiser] = []

    def output_space(self, space: Space) -> Space:
        def standardiser(leaf: Space) -> _Standardiser | None:
            return (
                _Standardiser(leaf.shape, self.shared_axes)
                if isinstance(leaf, spaces.Box)
                else None
            )

        def filtered(leaf: Space, part: _Standardiser | None) -> Space:
            return leaf if part is None else spaces.Box(-self.limit, self.limit, leaf.shape)

        self.tree = map_features(standardiser, space_tree(space))
        for key in self.exclude:
            keys = list(self.tree) if isinstance(self.tree, dict) else []
            if key not in keys:
                raise ValueError(
                    f"it has no key {key!r} to exclude. {suggest(key, keys).rstrip('.')}"
                )
            self.tree[key] = map_tree(lambda _: None, self.tree[key])
        self._parts = [part for part in leaves(self.tree) if isinstance(part, _Standardiser)]
        if not self._parts:
            raise ValueError("there is no Box to filter; put OneHot() first, or leave it out")
        if self.shared_axes and not any(part._shared for part in self._parts):
            raise ValueError(f"no Box has an axis after the shared_axes {self.shared_axes}")
        return space_from_tree(map_features(filtered, space_tree(space), self.tree))

    def __call__(self, batch: Tree, context: Context) -> Tree:
        def standardise(rows: Array, part: _Standardiser | None) -> Array:
            if part is None:
                return rows
            if context.training:
                part.see(rows)
            rows = rows - part.mean if self.de_mean_to_zero else rows
            rows = rows * part.scale if self.de_std_to_one else rows
            return np.minimum(np.maximum(rows, -self.limit), self.limit).astype(np.float32)

        return map_features(standardise, batch, self.tree)

    def get_state(self) -> State:
        states = [part.total.get_state() for part in self._parts]
        return states[0] if len(states) == 1 else {str(i): state for i, state in enumerate(states)}

    def set_state(self, state: State) -> None:
        for index, part in enumerate(self._parts):
            part.total.set_state(state if len(self._parts) == 1 else state[str(index)])
            part.refresh()

    def take_delta(self) -> list[Moments]:
        deltas = []
        for part in self._parts:
            part.count_held()
            deltas.append(part.delta)
            part.delta = Moments(part.mean.shape)
        return deltas

    def merge_deltas(self, deltas: list[Any]) -> None:
        for part, *gains in zip(self._parts, *deltas, strict=True):
            for gain in gains:
                part.total.merge(gain.count, gain.mean, gain.squares)
            part.refresh()


class ClipObservations(Connector):
    """Clips every Box of floats to between `low` and `high`."""

    places = ("env_to_module",)
    ignores_context = True

    def __init__(self, low: float = -10.0, high: float = 10.0) -> None:
        self.low = checked("low", low, number)
        self.high = checked("high", high, number, least=self.low)

    def output_space(self, space: Space) -> Space:
        def clipped(leaf: Any) -> Any:
            if leaf.dtype.kind != "f":
                return leaf
            return spaces.Box(self.clip(leaf.low), self.clip(leaf.high), dtype=leaf.dtype)

        if not any(leaf.dtype.kind == "f" for leaf in leaves(space_tree(space))):
            raise ValueError("there is no Box of floats to clip")
        return space_from_tree(map_features(clipped, space_tree(space)))

    def clip(self, values: Array) -> Array:
        """An array within the bounds. One that is not of floats stays as it is."""
        return values.clip(self.low, self.high) if values.dtype.kind == "f" else values

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return map_features(self.clip, batch)
