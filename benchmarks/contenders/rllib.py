"""RLlib, on its default API stack, with the learner in the main process."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from ray.rllib.algorithms import AlgorithmConfig, PPOConfig

from benchmarks import ray_guard
from benchmarks.contenders import Iterate
from benchmarks.workloads import Workload

_CONFIGS = {"PPO": PPOConfig}


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Iterate]:
    ray_guard.require_isolation()
    # Runners wait for ever if Ray counts fewer CPUs than they ask for.
    num_cpus = max(1, workload.settings["num_env_runners"])
    ray.init(address="local", num_cpus=num_cpus, include_dashboard=False)
    try:
        algo = _configure(workload, seed).build_algo()
        # Seeding RLlib turns this on, which costs time that the other libraries do not pay.
        torch.use_deterministic_algorithms(False)
        yield lambda: int(algo.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        algo.stop()
    finally:
        ray.shutdown()


def _configure(workload: Workload, seed: int) -> AlgorithmConfig:
    settings = dict(workload.settings)
    config = _CONFIGS[settings.pop("algorithm")]()
    config.environment(settings.pop("env"))
    config.env_runners(
        num_env_runners=settings.pop("num_env_runners"),
        num_envs_per_env_runner=settings.pop("num_envs_per_env_runner"),
    )
    config.rl_module(model_config=settings.pop("model_config"))
    # `training` refuses a name it does not know, where `update_from_dict` would accept it silently.
    config.training(train_batch_size_per_learner=settings.pop("train_batch_size"), **settings)
    return config.debugging(seed=seed)
