"""Rondo, through its public API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rondo
from benchmarks.contenders import Iterate
from benchmarks.workloads import Workload


@contextmanager
def start(
    workload: Workload, seed: int, compute: str = "auto", runners: int = 0
) -> Iterator[Iterate]:
    """`runners`, if given, share out the workload's envs."""
    settings = workload.settings | {"seed": seed, "compute": compute, "device": "cpu"}
    if runners:
        settings["num_env_runners"] = runners
        settings["num_envs_per_env_runner"] = workload.num_envs // runners
    with rondo.AlgorithmConfig.from_dict(settings).build() as algo:
        yield lambda: algo.train()["num_env_steps_sampled_lifetime"]


def train(
    settings: dict[str, Any], make_env: Callable[[], Any], seed: int, done: Callable[[], bool]
) -> None:
    config = rondo.PPOConfig().update_from_dict(settings).environment(make_env)
    with config.debugging(seed=seed).build() as algo:
        while not done():
            algo.train()
