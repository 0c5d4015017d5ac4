"""SBX, the JAX version of Stable-Baselines3."""

from contextlib import AbstractContextManager
from functools import partial

import sbx
from jax import nn

from benchmarks.speed.contenders import Training, baselines
from benchmarks.speed.workloads import Workload

_ACTIVATIONS = {"linear": nn.identity, "tanh": nn.tanh, "relu": nn.relu}


def start(workload: Workload, seed: int) -> AbstractContextManager[Training]:
    algorithm = getattr(sbx, workload.settings["algorithm"])
    policy = baselines.dense_policy(workload, _ACTIVATIONS)
    return baselines.start(workload, seed, algorithm, policy)


train = partial(baselines.train, algorithm=sbx.PPO)
