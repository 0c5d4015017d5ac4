"""Rondo, through its public API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rondo
from benchmarks.speed.contenders import Training
from benchmarks.speed.workloads import WORKLOADS, Workload
from rondo.connectors import FrameStacking, ImagePreprocessing


def config_of(workload: Workload) -> rondo.AlgorithmConfig:
    config = rondo.AlgorithmConfig.from_dict(workload.settings | {"device": "cpu"})
    if frames := workload.frames:
        grey = ImagePreprocessing(grey=True, size=frames.side)
        config.connectors(env_to_module=[grey, FrameStacking(frames.stacked)])
    return config


@contextmanager
def start(
    workload: Workload, seed: int, compute: str = "auto", runners: int = 0, instead: str = ""
) -> Iterator[Training]:
    """`runners`, if given, share out the workload's envs. `instead` names another workload."""
    config = config_of(WORKLOADS[instead] if instead else workload)
    config.update_from_dict({"seed": seed, "compute": compute})
    if runners:
        envs = workload.num_envs // runners
        config.env_runners(num_env_runners=runners, num_envs_per_env_runner=envs)
    with config.build() as algo:
        yield Training(
            lambda: algo.train()["num_env_steps_sampled_lifetime"],
            lambda: algo.get_policy().actor().act,
        )


def train(
    settings: dict[str, Any], make_env: Callable[[], Any], seed: int, done: Callable[[], bool]
) -> None:
    config = rondo.PPOConfig().update_from_dict(settings).environment(make_env)
    with config.debugging(seed=seed).build() as algo:
        while not done():
            algo.train()
