"""Observations of any space, as the default networks read them."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.base import Connector, map_features
from rondo.envs.spaces import Space, choices_of, is_image, space_from_tree, space_tree
from rondo.maths.trees import Array, Tree, leaves, map_tree


class OneHotLeaf:
    """One Discrete or MultiDiscrete leaf as a float32 vector, a part for each choice."""

    def __init__(self, leaf: Space) -> None:
        sizes, starts = choices_of(leaf)
        self.width, self.offsets = int(sizes.sum()), np.cumsum(sizes) - sizes - starts

    @classmethod
    def of(cls, leaf: Space) -> "OneHotLeaf | None":
        """The encoder of a leaf, or None if the leaf is no choice."""
        return cls(leaf) if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) else None

    def __call__(self, values: Array) -> Array:
        encoded = np.zeros((len(values), self.width), np.float32)
        columns = values.reshape(len(values), -1).astype(np.int64) + self.offsets
        encoded[np.arange(len(values))[:, None], columns] = 1
        return encoded


class OneHot(Connector):
    """Makes Discrete and MultiDiscrete leaves one-hot, and keeps the structure."""

    places = ("env_to_module",)
    ignores_context = widens_bytes = True

    def output_space(self, space: Space) -> Space:
        def encoded(leaf: Space, one_hot: OneHotLeaf | None) -> Space:
            return leaf if one_hot is None else spaces.Box(0, 1, (one_hot.width,))

        self.one_hots = map_tree(OneHotLeaf.of, space_tree(space))
        return space_from_tree(map_features(encoded, space_tree(space), self.one_hots))

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return map_features(
            lambda x, one_hot: x if one_hot is None else one_hot(x), batch, self.one_hots
        )


class FlattenObservations(Connector):
    """Joins all leaves into one float32 vector, with Dicts in the order of their sorted keys, and
    Discrete and MultiDiscrete leaves one-hot.

    With `keep_images`, images pass as they are: alone, or in a Dict of `image_0`, `image_1`, ...
    and `vector`. With "all", every Box of two to four axes counts as an image.
    """

    places = ("env_to_module",)
    ignores_context = widens_bytes = True

    def __init__(self, keep_images: bool | str = False) -> None:
        self.keep_images = keep_images

    def output_space(self, space: Space) -> Space:
        parts = leaves(space_tree(space))
        kept = [
            bool(self.keep_images) and is_image(leaf, self.keep_images == "all") for leaf in parts
        ]
        self.images = [index for index, keep in enumerate(kept) if keep]
        self.vectors = [(i, OneHotLeaf.of(leaf)) for i, leaf in enumerate(parts) if not kept[i]]
        size = sum(hot.width if hot else math.prod(parts[i].shape) for i, hot in self.vectors)
        output = self.arrange([parts[i] for i in self.images], spaces.Box(-np.inf, np.inf, (size,)))
        is_vector = space.dtype == np.float32 and space.shape == (size,)
        self.is_identity = is_vector or (self.images == [0] and parts[0] is space)
        return space_from_tree(output)

    def arrange(self, images: list[Any], vector: Any) -> Tree:
        """The output: the images and the vector in a dict, or the only one of them."""
        named = {f"image_{index}": image for index, image in enumerate(images)}
        named |= {"vector": vector} if self.vectors else {}
        return named if len(named) > 1 else next(iter(named.values()))

    def __call__(self, batch: Tree, context: Any) -> Tree:
        parts = leaves(batch)
        rows = len(parts[0])
        flat = [hot(parts[i]) if hot else parts[i].reshape(rows, -1) for i, hot in self.vectors]
        vector = np.concatenate(flat, axis=1, dtype=np.float32) if flat else None
        return self.arrange([parts[i] for i in self.images], vector)


class SinglePrecision(Connector):
    """Makes every leaf of floats float32, and keeps the rest: what a custom encoder gets."""

    ignores_context = widens_bytes = True

    def output_space(self, space: Space) -> Space:
        def single(leaf: Any) -> Space:
            is_other_float = leaf.dtype.kind == "f" and leaf.dtype != np.float32
            return spaces.Box(-np.inf, np.inf, leaf.shape) if is_other_float else leaf

        return space_from_tree(map_tree(single, space_tree(space)))

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return map_tree(lambda x: np.asarray(x, np.float32) if x.dtype.kind == "f" else x, batch)
