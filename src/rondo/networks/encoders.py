"""Encoders, which turn observations into features, and the heads that read them."""

from typing import Any

import torch
from torch import nn

from rondo.config.changes import copied
from rondo.config.settings import ModelSettings, Settings
from rondo.envs.spaces import Space, allocate
from rondo.errors import ConfigError, describe_with_place, suggest
from rondo.networks.convolutional import MixedEncoder
from rondo.networks.dense import DenseStack
from rondo.networks.flat import to_tensors


def build_encoder(observations: Space, settings: Settings, orthogonal: bool = False) -> Any:
    """The user's encoder if there is one, and otherwise the default."""
    if settings.encoder is not None:
        return _custom_encoder(observations, settings)
    return default_encoder(
        observations, settings.network, settings.network.fcnet_hiddens, orthogonal
    )


def default_encoder(
    observations: Space, model: ModelSettings, widths: list[int], orthogonal: bool = False
) -> Any:
    if observations.shape is not None and len(observations.shape) == 1:
        return DenseStack(observations.shape[0], widths, model.fcnet_activation, orthogonal)
    return MixedEncoder(observations, model, widths, orthogonal)


def build_head(
    encoder: Any, model: ModelSettings, outputs: int, gain: float | None = None
) -> DenseStack:
    widths, activation = model.head_fcnet_hiddens, model.head_fcnet_activation
    hidden = DenseStack(encoder.output_size, widths, activation, orthogonal=gain is not None)
    return hidden.add(outputs, "linear", gain)


class _WatchedConfig(dict[str, Any]):
    """Notes which keys are read, so that a misspelt one of the user's own is not passed over."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def _custom_encoder(observations: Space, settings: Settings) -> nn.Module:
    name, own = (
        getattr(settings.encoder, "__name__", "The encoder"),
        settings.network.custom_model_config,
    )
    config = _WatchedConfig(copied({**dict(settings.network), **own}))
    try:
        encoder = settings.encoder(observations, config)  # type: ignore[misc]
        size = encoder.output_size
        with torch.no_grad():
            shape = tuple(encoder.eval()(to_tensors(allocate(observations, 2))).shape)
    except Exception as error:
        raise ConfigError(
            f"The encoder {name} must be an nn.Module made by {name}(observation_space, "
            f"model_config), with `output_size` and `forward(obs)`. With {observations} there was "
            f"{describe_with_place(error)}."
        ) from error
    if shape != (2, size):
        raise ConfigError(f"{name} has output_size {size}, but gave shape {shape} for 2 rows.")
    unread = [key for key in own if key not in config.read]
    if unread and "custom_model_config" not in config.read:
        known = [*ModelSettings.model_fields, *config.read]
        raise ConfigError(
            f"{name} does not read 'model_config.{unread[0]}'. {suggest(unread[0], known)}"
        )
    module: nn.Module = encoder
    return module
