"""SBX, the JAX version of Stable-Baselines3."""

from functools import partial

import sbx
from jax import nn

from benchmarks.contenders import baselines

_ACTIVATIONS = {"linear": nn.identity, "tanh": nn.tanh, "relu": nn.relu}

start = partial(baselines.start, library=sbx, activations=_ACTIVATIONS)
