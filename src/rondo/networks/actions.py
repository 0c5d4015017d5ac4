"""An action space as a network sees it: categorical choices, followed by real values."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rondo.envs.spaces import Space, choices_of, space_from_tree, space_tree
from rondo.maths.trees import Array, Tree, from_leaves, leaves, map_tree


class ActionLayout:
    """The mapping between an action space and a network's flat actions.

    Each entry of a Discrete, MultiDiscrete or MultiBinary leaf is a *choice* among some *options*,
    with a logit for each option. Each entry of a Box is a *value*.

    A network's actions are one array. For Discrete it is int64 of shape (rows,), counted from 0.
    Otherwise it has a column for each choice and then each value: int64 if there are only
    choices, and float32 if not.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._tree = space_tree(space)
        self._leaves = leaves(self._tree)
        discrete = [leaf for leaf in self._leaves if not isinstance(leaf, spaces.Box)]
        sizes = [size for leaf in discrete for size in choices_of(leaf)[0]]
        self.choice_sizes = np.array(sizes, np.int64)
        self._first_options = np.cumsum(self.choice_sizes) - self.choice_sizes
        self.num_choices = len(sizes)
        self.num_logits = int(sum(sizes))
        self.num_values = sum(math.prod(leaf.shape) for leaf in self._leaves) - self.num_choices
        self.width = self.num_logits + self.num_values
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None

    @property
    def network_space(self) -> Space:
        """The space of what `unflatten` returns: the action space, with its Boxes unbounded."""

        def unbounded(leaf: Space) -> Space:
            is_box = isinstance(leaf, spaces.Box)
            return spaces.Box(-np.inf, np.inf, leaf.shape) if is_box else leaf

        return space_from_tree(map_tree(unbounded, self._tree))

    @property
    def scaled_space(self) -> Space:
        """The action space with finite bounds at -1 and 1, as `normalize_actions` has it."""

        def scaled(leaf: Space) -> Space:
            if not isinstance(leaf, spaces.Box):
                return leaf
            finite = (np.abs([leaf.low, leaf.high], dtype=float) < 1e38).all(axis=0)
            low, high = np.where(finite, -1, leaf.low), np.where(finite, 1, leaf.high)
            return spaces.Box(low.astype(np.float32), high.astype(np.float32))

        return space_from_tree(map_tree(scaled, self._tree))

    @property
    def is_one_choice(self) -> bool:
        """Whether the space is Discrete."""
        return self._start is not None

    @property
    def is_bounded(self) -> bool:
        """Whether every Box value has finite bounds."""
        boxes = [leaf for leaf in self._leaves if isinstance(leaf, spaces.Box)]
        return all((np.abs([box.low, box.high], dtype=float) < 1e38).all() for box in boxes)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and the upper bound of each Box value."""
        boxes = [leaf for leaf in self._leaves if isinstance(leaf, spaces.Box)]
        low, high = ([getattr(box, end).ravel() for box in boxes] for end in ("low", "high"))
        return np.concatenate([np.zeros(0), *low]), np.concatenate([np.zeros(0), *high])

    def to_action_dtype(self, actions: Array) -> Array:
        """A float32 matrix of actions, in the dtype and shape that the class's docstring gives."""
        if self.num_values:
            return actions
        return (actions if self._start is None else actions[:, 0]).astype(np.int64)

    def find_fault(self, actions: Array) -> str | None:
        """A description of the first action that is not in the space, if there is one."""
        choices = actions.reshape(len(actions), -1)[:, : self.num_choices]
        valid = (choices >= 0) & (choices < self.choice_sizes)
        if choices.dtype.kind == "f":
            valid &= choices == np.floor(choices)
        if valid.all():
            return None
        row, choice = np.argwhere(~valid)[0]
        return (
            f"an action outside {self.space}: option {choices[row, choice]:g}, counted from 0, "
            f"of a choice that has {self.choice_sizes[choice]}"
        )

    def to_structure(self, actions: Tensor) -> Tree:
        """`unflatten`, for tensors: int64 for the choices, and float32 for the values."""
        actions = actions.reshape(-1, self.num_choices + self.num_values)
        parts, choice, value = [], 0, self.num_choices
        for leaf in self._leaves:
            size = math.prod(leaf.shape)
            if isinstance(leaf, spaces.Box):
                part = actions[:, value : value + size]
                value += size
            else:
                starts = torch.tensor(choices_of(leaf)[1].tolist(), device=actions.device)
                part = actions[:, choice : choice + size].long() + starts
                choice += size
            # Torch's Bernoulli takes floats.
            part = part.float() if isinstance(leaf, spaces.MultiBinary) else part
            parts.append(part.reshape(-1, *leaf.shape))
        return from_leaves(self._tree, parts)

    def to_matrix(self, actions: Tree) -> Tensor:
        """The inverse of `to_structure`. A ValueError describes actions of another structure."""
        actions = tuple(actions) if isinstance(actions, list) else actions
        found = map_tree(
            lambda x: list(x.shape[1:]) if isinstance(x, Tensor) and x.ndim else x, actions
        )
        if found != map_tree(lambda leaf: list(leaf.shape), self._tree):
            shown = map_tree(
                lambda x: tuple(x.shape) if isinstance(x, Tensor) else type(x), actions
            )
            raise ValueError(f"the shapes {shown}")
        choices, values = [], []
        for leaf, part in zip(self._leaves, leaves(actions), strict=True):
            part = part.reshape(-1, math.prod(leaf.shape)).float()
            if isinstance(leaf, spaces.Box):
                values.append(part)
            else:
                choices.append(
                    part - torch.tensor(choices_of(leaf)[1].tolist(), device=part.device)
                )
        return torch.cat([*choices, *values], 1)

    def unflatten(self, actions: Array) -> Tree:
        """A network's actions in the structure of the action space."""
        if self._start is not None:
            return actions + self._start if self._start else actions
        parts, choice, value = [], 0, self.num_choices
        for leaf in self._leaves:
            size = math.prod(leaf.shape)
            if isinstance(leaf, spaces.Box):
                part = actions[:, value : value + size]
                value += size
            else:
                part = actions[:, choice : choice + size].astype(np.int64) + choices_of(leaf)[1]
                part = part.astype(leaf.dtype)
                choice += size
            parts.append(part.reshape(len(actions), *leaf.shape))
        return from_leaves(self._tree, parts)

    def flatten(self, actions: Tree, scaled: bool = True) -> Array:
        """Actions as a float32 matrix; if `scaled`, finite bounds become -1 and 1."""
        choices, values = [], []
        for leaf, part in zip(self._leaves, leaves(actions), strict=True):
            part = part.reshape(len(part), -1).astype(np.float64)
            if not isinstance(leaf, spaces.Box):
                choices.append(part - choices_of(leaf)[1])
                continue
            low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
            scalable = scaled & (low > -1e38) & (low < high) & (high < 1e38)
            low, high = np.where(scalable, low, -1), np.where(scalable, high, 1)
            values.append((2 * part - low - high) / (high - low))
        return np.concatenate([*choices, *values], axis=1, dtype=np.float32)

    def encode(self, actions: Array) -> Array:
        """Actions as a critic's input: each choice one-hot, and then the values."""
        actions = actions.reshape(len(actions), -1)
        encoded = np.zeros((len(actions), self.width), np.float32)
        options = actions[:, : self.num_choices].astype(np.int64) + self._first_options
        encoded[np.arange(len(actions))[:, None], options] = 1
        encoded[:, self.num_logits :] = actions[:, self.num_choices :]
        return encoded

    def options(self, actions: Tensor) -> Tensor:
        """For actions without Box values, the column of the option taken in each choice."""
        if self.num_choices == 1:
            return actions.reshape(-1, 1)
        return actions + torch.as_tensor(self._first_options, device=actions.device)

    def same_choice(self, like: Tensor) -> Tensor:
        """A square matrix with a 1 for each two options of one choice, on the device of `like`."""
        choice = np.repeat(np.arange(self.num_choices), self.choice_sizes)
        return like.new_tensor(choice[:, None] == choice)

    def best_options(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The column of the highest score in each choice, among the options that `mask` allows."""
        allowed = scores.masked_fill(~mask, -torch.inf)
        parts = torch.split(allowed, self.choice_sizes.tolist(), 1)
        return self.options(torch.stack([part.argmax(1) for part in parts], 1))

    def usable_mask(self, mask: Array) -> Array:
        """The mask, with every option allowed in a choice that has none: an agent must act."""
        stuck = ~np.logical_or.reduceat(mask, self._first_options, axis=1)
        usable: Array = mask | np.repeat(stuck, self.choice_sizes, axis=1)
        return usable
