"""One pair of spaces for agents whose own differ."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space, choices_of, mask_rows, space_tree, split, stack
from rondo.envs.spec import AgentId
from rondo.maths.trees import Array, from_leaves, leaves

_MASK = "action_mask"
Padder = Callable[[Any], Any]


class SpacePadding:
    """The translation that `pad_spaces` puts between some agents and the policy that they share.

    Observations are padded with zeros: Boxes along each axis, Dicts and Tuples part by part, and
    anything else once it is flattened. Each choice gets the most options that any agent has, and a
    mask forbids those that one lacks. Box values span -1 to 1, and each agent takes the first few.

    Args:
        own_spaces: each agent's observation space and action space.

    Attributes:
        observation_space, action_space: the common spaces.
    """

    def __init__(self, own_spaces: Mapping[AgentId, tuple[Space, Space]]) -> None:
        self.own_spaces = dict(own_spaces)
        observations, actions = zip(*own_spaces.values(), strict=True)
        self._sizes = {agent: _choice_sizes(pair[1]) for agent, pair in own_spaces.items()}
        count = max(map(len, self._sizes.values()))
        widened = [np.pad(sizes, (0, count - len(sizes))) for sizes in self._sizes.values()]
        self._common_sizes = np.max(widened, axis=0)
        self._is_alike = all(space == actions[0] for space in actions)
        self.action_space: Space = actions[0] if self._is_alike else self._common_actions(actions)
        self.observation_space, padders = _common(observations)
        self._padders = dict(zip(own_spaces, padders, strict=True))
        common = self.observation_space
        self._has_mask = isinstance(common, spaces.Dict) and _MASK in common.spaces
        if isinstance(common, spaces.Dict) and self._has_mask:
            mask = spaces.Box(0, 1, (int(self._common_sizes.sum()),), np.int8)
            self.observation_space = spaces.Dict(list({**common.spaces, _MASK: mask}.items()))

    def _common_actions(self, actions: Sequence[Space]) -> Space:
        parts, sizes = list[Space](), self._common_sizes
        if len(sizes):
            parts.append(spaces.MultiDiscrete(sizes) if len(sizes) > 1 else spaces.Discrete(*sizes))
        boxes = [[p for p in leaves(space_tree(a)) if isinstance(p, spaces.Box)] for a in actions]
        if width := max(sum(math.prod(box.shape) for box in own) for own in boxes):
            self._is_scaled = all(box.is_bounded() for own in boxes for box in own)
            bound = 1 if self._is_scaled else np.inf
            parts.append(spaces.Box(-bound, bound, (width,)))
        return parts[0] if len(parts) == 1 else spaces.Tuple(parts)

    def observe(
        self, agent: AgentId, obs: Any, info: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """An agent's observation and info, as the shared policy takes them.

        Raises:
            ValueError: the observation or its mask does not fit the agent's own spaces.
        """
        info, own = dict(info or {}), self.own_spaces[agent][0]
        obs = split(own, stack(own, [obs]))[0]
        given = obs[_MASK] if isinstance(obs, dict) and _MASK in obs else info.get(_MASK)
        padded = self._padders[agent](obs)
        if len(self._common_sizes) and (given is not None or not self._is_alike):
            info[_MASK] = self.mask(agent, given)
            if self._has_mask:
                padded = {**padded, _MASK: info[_MASK].astype(np.int8)}
        return padded, info

    def mask(self, agent: AgentId, given: Any = None) -> Array:
        """The mask over the common options, from the agent's own if the env gave one."""
        sizes, common = self._sizes[agent], self._common_sizes
        owned = np.pad(sizes, (0, len(common) - len(sizes)), constant_values=1)
        mask = np.concatenate([np.arange(n) < own for n, own in zip(common, owned, strict=True)])
        if given is not None:
            places = np.flatnonzero(mask)[: sizes.sum()]
            allowed = mask_rows(given, 1, len(places))[0]
            # If the env forbids all of a choice, any of the agent's own options will do.
            stuck = ~np.logical_or.reduceat(allowed, sizes.cumsum() - sizes)
            mask[places] = allowed | stuck.repeat(sizes)
        return mask

    def action(self, agent: AgentId, action: Any) -> Any:
        """The shared policy's action, as the env takes it from this agent."""
        if self._is_alike:
            return action
        parts = action if isinstance(self.action_space, spaces.Tuple) else (action, action)
        choices, values = map(np.ravel, parts)
        own, batch = self.own_spaces[agent][1], []
        for leaf in leaves(tree := space_tree(own)):
            size = math.prod(leaf.shape)
            if isinstance(leaf, spaces.Box):
                part, values = values[:size].reshape(leaf.shape), values[size:]
                if self._is_scaled:
                    part = leaf.low + (part + 1) / 2 * (leaf.high.astype(float) - leaf.low)
                part = np.clip(
                    part if leaf.dtype.kind == "f" else part.round(), leaf.low, leaf.high
                )
            else:
                options, starts = choices_of(leaf)
                part, choices = np.minimum(choices[:size], options - 1) + starts, choices[size:]
            batch.append(np.reshape(part, (1, *leaf.shape)).astype(leaf.dtype))
        return split(own, from_leaves(tree, batch))[0]


def _choice_sizes(actions: Space) -> Array:
    parts = [choices_of(p)[0] for p in leaves(space_tree(actions)) if not isinstance(p, spaces.Box)]
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _common(own: Sequence[Any]) -> tuple[Space, list[Padder]]:
    """A space that holds the values of all these, and for each the function that pads them."""
    first = own[0]
    if all(space == first for space in own):
        return first, [lambda value: value] * len(own)
    if all(isinstance(s, spaces.Dict) and s.keys() == first.keys() for s in own):
        by_key = {key: _common([space[key] for space in own]) for key in first}
        padders: list[Padder] = [
            partial(_pad_dict, {key: each[place] for key, (_, each) in by_key.items()})
            for place in range(len(own))
        ]
        return spaces.Dict([(key, space) for key, (space, _) in by_key.items()]), padders
    if all(isinstance(s, spaces.Tuple) and len(s) == len(first) for s in own):
        parts, by_part = zip(*map(_common, zip(*own, strict=True)), strict=True)
        return spaces.Tuple(parts), [partial(_pad_tuple, p) for p in zip(*by_part, strict=True)]
    are_boxes = all(isinstance(s, spaces.Box) and len(s.shape) == len(first.shape) for s in own)
    boxes: Sequence[Any] = own if are_boxes else list(map(spaces.flatten_space, own))
    common = spaces.Box(
        min(0, *(box.low.min() for box in boxes)),
        max(0, *(box.high.max() for box in boxes)),
        np.max([box.shape for box in boxes], axis=0).tolist(),
        np.result_type(*(box.dtype for box in boxes)).type if are_boxes else np.float32,
    )
    return common, [partial(_pad_array, common, None if are_boxes else space) for space in own]


def _pad_dict(padders: Mapping[Any, Padder], value: Any) -> Any:
    return {key: pad(value[key]) for key, pad in padders.items()}


def _pad_tuple(padders: Sequence[Padder], value: Any) -> Any:
    return tuple(pad(part) for pad, part in zip(padders, value, strict=True))


def _pad_array(common: spaces.Box, flattened: Space | None, value: Any) -> Array:
    array = np.asarray(value if flattened is None else spaces.flatten(flattened, value))
    padded = np.zeros(common.shape, common.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
