"""Stable-Baselines3."""

from functools import partial

import stable_baselines3
from torch import nn

from benchmarks.contenders import baselines

_ACTIVATIONS = {"linear": nn.Identity, "tanh": nn.Tanh, "relu": nn.ReLU}

start = partial(baselines.start, library=stable_baselines3, activations=_ACTIVATIONS)
