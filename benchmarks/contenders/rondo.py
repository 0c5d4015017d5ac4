"""Rondo, through its public API."""

from collections.abc import Iterator
from contextlib import contextmanager

import rondo
from benchmarks.contenders import Iterate
from benchmarks.workloads import Workload


@contextmanager
def start(workload: Workload, seed: int, compute: str = "auto") -> Iterator[Iterate]:
    settings = workload.settings | {"seed": seed, "compute": compute, "device": "cpu"}
    with rondo.AlgorithmConfig.from_dict(settings).build() as algo:
        yield lambda: algo.train()["num_env_steps_sampled_lifetime"]
