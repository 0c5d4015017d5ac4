"""The default encoder for images, alone or beside a vector."""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rondo.config.settings import ModelSettings
from rondo.envs.spaces import Space, channel_axis
from rondo.errors import ConfigError
from rondo.maths.trees import Tree
from rondo.networks.cpu_layers import WideDense, are_plain, convolve, runs_on_cpu
from rondo.networks.dense import ACTIVATIONS, DenseStack

_VECTOR_WIDTH = 64


def default_filters(height: int, width: int) -> list[list[Any]]:
    """Mnih et al.'s (2015) stack for frames of about Atari's size, halved further for larger ones;
    for small grids, a 3x3 layer and then halvings down to about 6x6."""
    filters: list[list[Any]] = [[16, 3, 1]]
    side, enough = max(height, width), 8
    if min(height, width) >= 64:
        filters = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
        side, enough = side // 8 - 3, 12
    while side > enough:
        filters.append([min(64, 2 * filters[-1][0]), 3, 2])
        side = math.ceil(side / 2)
    return filters


class ImageEncoder(nn.Module):
    """A CNN over one image.

    It takes (height, width), channels last or first, or a leading axis of frames. Bytes arrive
    as bytes, and are scaled by their bound here."""

    def __init__(self, space: spaces.Box, model: ModelSettings, orthogonal: bool) -> None:
        super().__init__()
        self.factor = 1 / max(1, int(space.high.max())) if space.dtype == "uint8" else 1.0
        self.shape = space.shape if len(space.shape) > 2 else (*space.shape, 1)
        self.channels_last = channel_axis(self.shape) == len(self.shape) - 1
        self.activation = model.conv_activation
        self.layers = nn.ModuleList()
        sample = self._as_planes(torch.zeros(1, *space.shape))
        self._widest = sample.numel()
        filters = model.conv_filters or default_filters(*sample.shape[2:])
        for channels, kernel, stride, *padding in filters:
            kernel = (kernel, kernel) if isinstance(kernel, int) else tuple(kernel)
            margin = (0, 0) if padding == ["valid"] else (kernel[0] // 2, kernel[1] // 2)
            if any(
                k > side + 2 * m
                for k, side, m in zip(kernel, sample.shape[2:], margin, strict=True)
            ):
                raise ConfigError(
                    f"model_config.conv_filters shrink an image of {space.shape} to "
                    f"{tuple(sample.shape[2:])}, less than the next kernel, {kernel}."
                )
            layer = nn.Conv2d(sample.shape[1], channels, kernel, stride, margin)
            if orthogonal and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)
            self.layers.append(layer)
            sample = layer(sample).detach()
            self._widest = max(self._widest, sample.numel())
        self.output_size = sample.numel()

    def _as_planes(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self.shape)
        return (images.movedim(-1, -3) if self.channels_last else images).flatten(1, -3)

    def forward(self, images: Tensor) -> Tensor:
        """The features, of shape (rows, output_size)."""
        planes = self._as_planes(images)
        if runs_on_cpu(planes) and are_plain(self.layers):
            return convolve(planes, self.factor, self.layers, self.activation, self._widest)
        planes = planes.float() * self.factor
        for layer in self.layers:
            planes = ACTIVATIONS[self.activation](layer(planes))
        return planes.flatten(1)


class MixedEncoder(nn.Module):
    """A CNN for each image, a dense layer for the vector, and the dense stack over them all."""

    def __init__(
        self, space: Space, model: ModelSettings, widths: list[int], orthogonal: bool
    ) -> None:
        super().__init__()
        self.parts = nn.ModuleDict()
        named = space.spaces if isinstance(space, spaces.Dict) else {"image_0": space}
        for key, part in named.items():
            assert isinstance(part, spaces.Box)
            if key == "vector":
                self.parts[key] = DenseStack(
                    part.shape[0], [_VECTOR_WIDTH], model.fcnet_activation, orthogonal
                )
            else:
                self.parts[key] = ImageEncoder(part, model, orthogonal)
        sizes: list[Any] = [part.output_size for part in self.parts.values()]
        self.dense = DenseStack(sum(sizes), [], model.fcnet_activation)
        gain = math.sqrt(2) if orthogonal else None
        for width in widths:
            self.dense.append(
                WideDense(self.dense.output_size, width, model.fcnet_activation, gain)
            )
            self.dense.output_size = width
        self.output_size = self.dense.output_size

    def forward(self, obs: Tree) -> Tensor:
        """The features, of shape (rows, output_size)."""
        named = obs if isinstance(obs, dict) else {"image_0": obs}
        parts = [part(named[key]) for key, part in self.parts.items()]
        features: Tensor = self.dense(torch.cat(parts, 1) if len(parts) > 1 else parts[0])
        return features
