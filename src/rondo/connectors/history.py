"""Connectors that add earlier frames, the last action and reward, or the agent's identity."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.config.fields import checked, whole
from rondo.connectors.base import Connector, Context, map_features
from rondo.connectors.flatten import OneHot
from rondo.envs.spaces import (
    Space,
    channel_axis,
    is_image,
    num_options,
    space_from_tree,
    space_tree,
)
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Tree, leaves

# NumPy joins channels pixel by pixel, which for so few is slower than copying a plane at a time.
_FEW_CHANNELS = 12


class FrameStacking(Connector):
    """The last `num_frames` observations, oldest first, with zeros before the episode's start.

    Each leaf is joined along its channels if it is an image, and along its last axis if not; a
    grey image gets a channel axis, and choices become one-hot. The dtype stays as it is.
    """

    places = ("env_to_module",)

    def __init__(self, num_frames: int = 4) -> None:
        self.num_frames = checked("num_frames", num_frames, whole, least=1)
        if self.num_frames > 1024:
            raise ConfigError(f"num_frames cannot be {num_frames}: for over 1024, use an LSTM.")
        self.lookback = self.num_frames - 1

    def output_space(self, space: Space) -> Space:
        self.one_hot = OneHot()
        tree = space_tree(self.one_hot.output_space(space))
        self.frames: list[tuple[tuple[int, ...], int]] = []  # One frame's shape, and the axis.
        self._blanks: dict[str, Array] = {}

        def stacked(leaf: Any) -> Space:
            needs_axis = not leaf.shape or (len(leaf.shape) == 2 and is_image(leaf))
            shape = (*leaf.shape, 1) if needs_axis else leaf.shape
            axis = channel_axis(shape) if is_image(leaf) else len(shape) - 1
            joined = tuple(n * self.num_frames if i == axis else n for i, n in enumerate(shape))
            if len(shape) == 3 and is_image(leaf) and channel_axis(joined) != axis:
                shape, axis = (1, *shape), 0  # So many channels would pass for a side.
            bounds = (leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else (0, 1)
            low, high = (
                np.broadcast_to(b, leaf.shape).reshape(shape).astype(leaf.dtype) for b in bounds
            )
            low, high = np.minimum(low, np.zeros_like(low)), np.maximum(high, np.zeros_like(high))
            if self.lookback:
                blank = np.concatenate([np.zeros_like(low)] * self.lookback, axis)
                self._blanks[str(len(self.frames))] = blank
            self.frames.append((shape, axis + 1))
            low, high = (np.concatenate([b] * self.num_frames, axis) for b in (low, high))
            return spaces.Box(low, high, dtype=leaf.dtype)

        # Leaves are numbered in the order of the space, whatever the order of a batch's keys.
        output = map_features(stacked, tree)
        numbers = iter(range(len(self.frames)))
        self.numbers = map_features(lambda _: next(numbers), tree)
        return space_from_tree(output)

    def initial_memory(self) -> dict[str, Array]:
        return self._blanks

    def __call__(self, batch: Tree, context: Context) -> Tree:
        def stack(rows: Array, number: int) -> Array:
            shape, axis = self.frames[number]
            rows = rows.reshape(len(rows), *shape)
            if not self.lookback:
                return rows
            past = context.memory[str(number)]
            if axis == 3 == len(shape) and shape[2] * self.num_frames <= _FEW_CHANNELS:
                planes = [*np.moveaxis(past, 3, 0), *np.moveaxis(rows, 3, 0)]
                context.memory[str(number)] = np.stack(planes[shape[2] :], 3)
                return np.stack(planes, 3)
            stacked = np.concatenate([past, rows], axis)
            context.memory[str(number)] = stacked[
                (slice(None),) * axis + (slice(shape[axis - 1], None),)
            ]
            return stacked

        return map_features(stack, self.one_hot(batch, context), self.numbers)


class _Appender(Connector):
    """Adds a float32 vector to the observation: at the end of a vector, under `key` in a Dict,
    and otherwise in a Dict with the observation under "obs"."""

    places = ("env_to_module",)
    key: str
    widens_bytes = True

    def extra_size(self) -> int:
        """The length of the vector that is added."""
        raise NotImplementedError

    def extra(self, context: Context) -> Array:
        """That vector, for each row."""
        raise NotImplementedError

    def output_space(self, space: Space) -> Space:
        size = self.extra_size()
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        if self.is_vector:
            return spaces.Box(-np.inf, np.inf, (space.shape[0] + size,))  # type: ignore[index]
        if isinstance(space, spaces.Dict) and self.key in space.spaces:
            raise ValueError(f"the observation has a key {self.key!r} already")
        return space_from_tree(self.beside(space_tree(space), spaces.Box(-np.inf, np.inf, (size,))))

    def beside(self, tree: Tree, extra: Any) -> Tree:
        return {**(tree if isinstance(tree, dict) else {"obs": tree}), self.key: extra}

    def __call__(self, batch: Tree, context: Context) -> Tree:
        if self.is_vector:
            return np.concatenate([batch, self.extra(context)], axis=1, dtype=np.float32)
        return self.beside(batch, self.extra(context))


class PrevActionsPrevRewards(_Appender):
    """Adds the agent's last action (choices one-hot) and last reward, which are zeros at first.
    For more than one step back, follow it with FrameStacking."""

    key = "previous"
    lookback = 1

    def __init__(self, actions: bool = True, rewards: bool = True) -> None:
        if not actions and not rewards:
            raise ConfigError("PrevActionsPrevRewards would add nothing: ask for one of the two.")
        self.actions, self.rewards = actions, rewards

    def extra_size(self) -> int:
        boxes = [
            leaf for leaf in leaves(space_tree(self.action_space)) if isinstance(leaf, spaces.Box)
        ]
        width = num_options(self.action_space) + sum(box.low.size for box in boxes)
        return bool(self.actions) * width + bool(self.rewards)

    def extra(self, context: Context) -> Array:
        parts = [context.previous_actions] if self.actions else []
        if self.rewards:
            parts.append(context.rewards[:, None])
        return np.concatenate(parts, axis=1, dtype=np.float32)


class AgentIdOneHot(_Appender):
    """Adds which of the env's agents this is, so that those who share a policy can differ."""

    key = "agent"

    def extra_size(self) -> int:
        return len(self.agent_ids)

    def extra(self, context: Context) -> Array:
        if context.agents.min() < 0:
            raise ConfigError(
                f"This policy is told its agent, and knows only {list(self.agent_ids)}. "
                "By hand, use policy.actor(agent_id=...)."
            )
        return np.equal.outer(context.agents, range(len(self.agent_ids))).astype(np.float32)
