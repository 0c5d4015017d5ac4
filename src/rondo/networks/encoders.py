"""Encoders, which turn observations into features, and the heads that read them."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rondo.config.settings import ModelSettings
from rondo.envs.spaces import Space, allocate, choices_of, is_image, space_tree
from rondo.errors import ConfigError, describe_with_place
from rondo.maths.trees import Tree, leaves
from rondo.networks.convolutional import MixedEncoder
from rondo.networks.dense import DenseStack
from rondo.networks.modes import put_to_rest
from rondo.networks.tensors import to_tensors
from rondo.networks.user_code import model_settings_of, name_of, note_built_in_keys_read


def build_encoder(
    observation_space: Space,
    model_config: Mapping[str, Any],
    custom: Callable[..., Any] | None = None,
    orthogonal: bool = False,
) -> Any:
    """An encoder for any observation space: a module with `output_size`.

    Args:
        observation_space: the space of the observations that it will get.
        model_config: the layers' sizes and activations, under the built-in keys.
        custom: a user's `encoder` class, to make in place of the default one.
        orthogonal: whether the default one starts with orthogonal weights.
    """
    if custom is not None:
        return _custom_encoder(custom, observation_space, model_config)
    model = model_settings_of(model_config)
    return default_encoder(observation_space, model, model.fcnet_hiddens, orthogonal)


def default_encoder(
    observations: Space, model: ModelSettings, widths: list[int], orthogonal: bool = False
) -> Any:
    """A CNN for each image, if there are any, and then dense layers of these `widths`."""
    note_built_in_keys_read()
    if _is_vector(observations):
        size = math.prod(observations.shape or ())
        return DenseStack(size, widths, model.fcnet_activation, orthogonal)
    named = (
        observations.spaces if isinstance(observations, spaces.Dict) else {"image_0": observations}
    )
    if all(
        _is_vector(part)
        if key == "vector"
        else re.fullmatch(r"image_\d+", str(key)) and _takes_cnn(part, model)
        for key, part in named.items()
    ) and list(named) != ["vector"]:
        return MixedEncoder(observations, model, widths, orthogonal)
    return FlatteningEncoder(observations, model, widths, orthogonal)


def _is_vector(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"


def _takes_cnn(leaf: Space, model: ModelSettings) -> bool:
    return model.conv_filters != [] and is_image(leaf, generous=bool(model.conv_filters))


class FlatteningEncoder(nn.Module):
    """The default encoder, for observations that no `FlattenObservations` connector has joined."""

    def __init__(
        self, observations: Space, model: ModelSettings, widths: list[int], orthogonal: bool
    ) -> None:
        super().__init__()
        self._leaves = leaves(space_tree(observations))
        self._images = [i for i, leaf in enumerate(self._leaves) if _takes_cnn(leaf, model)]
        joined = self._join(to_tensors(allocate(observations, 1)))
        parts = {f"image_{n}": self._leaves[index] for n, index in enumerate(self._images)}
        if "vector" in joined:
            parts["vector"] = spaces.Box(-np.inf, np.inf, tuple(joined["vector"].shape[1:]))
        space = spaces.Dict(parts) if self._images else parts["vector"]
        self.encoder = default_encoder(space, model, widths, orthogonal)
        self.output_size = self.encoder.output_size

    def _join(self, obs: Tree) -> dict[str, Tensor]:
        tensors, vector = leaves(obs), []
        for index, (leaf, tensor) in enumerate(zip(self._leaves, tensors, strict=True)):
            rows = tensor.reshape(-1, math.prod(leaf.shape))
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                for column, (size, start) in enumerate(np.column_stack(choices_of(leaf)).tolist()):
                    options = torch.arange(start, start + size, device=rows.device)
                    vector.append((rows[:, column : column + 1] == options).float())
            elif index not in self._images:
                vector.append(rows.float())
        images = {f"image_{n}": tensors[index] for n, index in enumerate(self._images)}
        return images | ({"vector": torch.cat(vector, 1)} if vector else {})

    def forward(self, obs: Tree) -> Tensor:
        """The features, of shape (rows, output_size)."""
        joined = self._join(obs)
        features: Tensor = self.encoder(joined if self._images else joined["vector"])
        return features


def build_head(
    encoder: Any, model: ModelSettings, outputs: int, gain: float | None = None
) -> DenseStack:
    """The layers from an encoder's features to `outputs` numbers."""
    widths, activation = model.head_fcnet_hiddens, model.head_fcnet_activation
    hidden = DenseStack(encoder.output_size, widths, activation, orthogonal=gain is not None)
    return hidden.add(outputs, "linear", gain)


def _custom_encoder(
    factory: Callable[..., Any], observations: Space, model_config: Mapping[str, Any]
) -> nn.Module:
    name = name_of(factory)
    try:
        encoder: Any = put_to_rest(factory(observations, model_config))
        size = encoder.output_size
        with torch.no_grad():
            shape = tuple(encoder(to_tensors(allocate(observations, 2))).shape)
    except Exception as error:
        raise ConfigError(
            f"The encoder {name} must be an nn.Module made by {name}(observation_space, "
            f"model_config), with `output_size` and `forward(obs)`. With {observations} there was "
            f"{describe_with_place(error)}."
        ) from error
    if shape != (2, size):
        raise ConfigError(f"{name} has output_size {size}, but gave shape {shape} for 2 rows.")
    module: nn.Module = encoder
    return module
