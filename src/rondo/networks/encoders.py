"""Encoders, which turn observations into features, and the heads that read them."""

from typing import Any

from rondo.config.settings import ModelSettings
from rondo.envs.spaces import Space
from rondo.networks.dense import DenseStack


def build_encoder(observations: Space, model: ModelSettings, orthogonal: bool = False) -> Any:
    (inputs,) = observations.shape or ()
    return DenseStack(inputs, model.fcnet_hiddens, model.fcnet_activation, orthogonal)


def build_head(
    encoder: Any, model: ModelSettings, outputs: int, gain: float | None = None
) -> DenseStack:
    widths, activation = model.head_fcnet_hiddens, model.head_fcnet_activation
    hidden = DenseStack(encoder.output_size, widths, activation, orthogonal=gain is not None)
    return hidden.add(outputs, "linear", gain)
