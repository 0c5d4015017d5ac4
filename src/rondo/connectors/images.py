"""Preparing images."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.config.fields import checked, whole
from rondo.connectors.base import Connector, map_features
from rondo.envs.spaces import Space, channel_axis, is_image, space_from_tree, space_tree
from rondo.maths.trees import Array, Tree, leaves

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_PIECE_FLOATS = 2**17  # Images become floats so many at a time, which stay in the cache.


class ImagePreprocessing(Connector):
    """For each image: makes RGB grey, resizes to `size` (a side, or height and width) by averaging
    areas, and with `scale` maps 0..255 to floats from 0 to 1. Channels come out last.

    Leave `scale` off for the default CNN, which scales bytes itself: floats take four times the
    memory in batches.
    """

    places = ("env_to_module",)
    ignores_context = True

    def __init__(
        self, grey: bool = True, size: int | tuple[int, int] | None = 84, scale: bool = False
    ) -> None:
        sides = size if isinstance(size, tuple | list) else (size, size)
        self.size = None if size is None else [checked("size", s, whole, least=1) for s in sides]
        self.grey, self.scale = grey, scale

    def output_space(self, space: Space) -> Space:
        generous = not any(is_image(leaf) for leaf in leaves(space_tree(space)))

        def plan(leaf: Any) -> "ImagePlan | None":
            fits = is_image(leaf, generous) and len(leaf.shape) < 4
            return ImagePlan(self, leaf) if fits else None

        self.plans = map_features(plan, space_tree(space))
        if not any(isinstance(found, ImagePlan) for found in leaves(self.plans)):
            raise ValueError("there is no image: no Box with two or three axes")
        outputs = map_features(
            lambda leaf, p: p.space if p else leaf, space_tree(space), self.plans
        )
        return space_from_tree(outputs)

    def __call__(self, batch: Tree, context: Any) -> Tree:
        return map_features(lambda rows, plan: plan(rows) if plan else rows, batch, self.plans)


class ImagePlan:
    """The steps for one image leaf. Resizing is a matrix on either side, `left` and `right`.

    Those repeat a small block along their diagonal, 2 by 5 for 210 rows to 84, so the image is cut
    into strips and only the block is applied."""

    def __init__(self, settings: ImagePreprocessing, leaf: spaces.Box) -> None:
        self.shape = leaf.shape if len(leaf.shape) == 3 else (*leaf.shape, 1)
        self.channels_first = channel_axis(self.shape) == 0
        channels, height, width = (
            self.shape if self.channels_first else np.roll(self.shape, 1).tolist()
        )
        if settings.grey and channels not in (1, 3):
            raise ValueError(f"grey needs 1 or 3 channels, not {channels}; pass grey=False")
        self.greys = settings.grey and channels == 3
        new_height, new_width = settings.size or (height, width)
        self.left, self.right = _averaging(height, new_height), _averaging(width, new_width).T
        self._down, self._across = _block(self.left), _block(self.right)
        # Colours that lie side by side become grey in the product that resizes the columns, if
        # that is small enough to take three times the entries.
        self._mixes = self.greys and not self.channels_first and len(self._across) <= 48
        if self._mixes:
            self._across = np.kron(self._across, LUMA[:, None])
        self.factor = 1 / 255 if settings.scale else 1.0
        self.dtype = np.float32 if settings.scale or leaf.dtype != np.uint8 else np.uint8
        shape = new_height, new_width, 1 if self.greys else channels
        low, high = float(leaf.low.min()) * self.factor, float(leaf.high.max()) * self.factor
        self.space = spaces.Box(low, high, shape, self.dtype)

    def __call__(self, rows: Array) -> Array:
        step = max(1, _PIECE_FLOATS // math.prod(self.shape))
        if len(rows) <= step:
            return self._prepare(rows)
        return np.concatenate(
            [self._prepare(rows[i : i + step]) for i in range(0, len(rows), step)]
        )

    def _prepare(self, rows: Array) -> Array:
        count, (height, width, channels) = len(rows), self.space.shape
        images = rows.reshape(count, *self.shape)
        if not self.channels_first and not self.greys:
            images = images.transpose(0, 3, 1, 2)
        images = images.astype(np.float32, order="C")
        if self.greys and not self._mixes:
            pixels = math.prod(self.shape) // 3
            if self.channels_first:
                images = LUMA @ images.reshape(count, 3, pixels)
            else:
                images = images.reshape(count, pixels, 3) @ LUMA
        line = len(self.right) * (3 if self._mixes else 1)
        if self._down.size > 1:
            images = self._down @ images.reshape(-1, self._down.shape[1], line)
        if self._across.size > 1:
            # A product for each plane, so that an image's rounding does not depend on its batch.
            strips = height * line // len(self._across)
            images = images.reshape(count * channels, strips, len(self._across)) @ self._across
        images = images.reshape(count, channels, height, width).transpose(0, 2, 3, 1)
        images = np.rint(images) if self.dtype is np.uint8 else images * self.factor
        return np.ascontiguousarray(images, self.dtype)


def _averaging(old: int, new: int) -> Array:
    """Row i holds each old pixel's share of new pixel i."""
    edges, pixels = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    shares: Array = (np.maximum(overlap, 0) * new / old).astype(np.float32)
    return shares


def _block(shares: Array) -> Array:
    """The smallest block that a matrix from `_averaging` repeats along its diagonal."""
    repeats = math.gcd(*shares.shape)
    return np.ascontiguousarray(shares[: len(shares) // repeats, : shares.shape[1] // repeats])
