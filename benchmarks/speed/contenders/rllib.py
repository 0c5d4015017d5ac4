"""RLlib, on its default API stack, with the learner in the main process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import torch
from ray.rllib.algorithms import Algorithm, AlgorithmConfig, DQNConfig, PPOConfig
from ray.tune import register_env

from benchmarks import ray_guard
from benchmarks.speed import plain_envs
from benchmarks.speed.contenders import Training
from benchmarks.speed.workloads import Workload

_CONFIGS = {"PPO": PPOConfig, "DQN": DQNConfig}


def _take_sequences(config: AlgorithmConfig, settings: dict[str, Any]) -> None:
    """RLlib's form of recurrent DQN's settings. It counts a batch in sequences, which include their
    burn-in and padding, and updates once for each fragment."""
    steps = settings["train_batch_size"]
    settings["train_batch_size"] //= settings["model_config"]["max_seq_len"]
    config.env_runners(rollout_fragment_length=steps // settings.pop("training_intensity"))
    iteration = settings.pop("min_sample_timesteps_per_iteration")
    config.reporting(min_sample_timesteps_per_iteration=iteration)
    capacity = settings["replay_buffer_config"]["capacity"]
    settings["replay_buffer_config"] = {"type": "EpisodeReplayBuffer", "capacity": capacity}


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Training]:
    settings = dict(workload.settings)
    config = _CONFIGS[settings.pop("algorithm")]()
    config.env_runners(
        num_env_runners=settings.pop("num_env_runners"),
        num_envs_per_env_runner=settings.pop("num_envs_per_env_runner"),
    )
    if isinstance(config, DQNConfig):
        _take_sequences(config, settings)
    settings["train_batch_size_per_learner"] = settings.pop("train_batch_size")
    name = settings.pop("env")
    env = partial(plain_envs.make, name) if ":" in name else name
    with _built(config, settings, env, seed) as algo:
        yield Training(lambda: int(algo.train()["env_runners"]["num_env_steps_sampled_lifetime"]))


def train(
    settings: dict[str, Any], make_env: Callable[[], Any], seed: int, done: Callable[[], bool]
) -> None:
    with _built(PPOConfig(), dict(settings), make_env, seed) as algo:
        while not done():
            algo.train()


@contextmanager
def _built(
    config: AlgorithmConfig, settings: dict[str, Any], env: str | Callable[[], Any], seed: int
) -> Iterator[Algorithm]:
    ray_guard.require_isolation()
    config.rl_module(model_config=settings.pop("model_config"))
    # `training` refuses a name it does not know, where `update_from_dict` would accept it silently.
    config.training(**settings)
    # Runners wait for ever if Ray counts fewer CPUs than they ask for.
    ray.init(address="local", num_cpus=max(1, config.num_env_runners), include_dashboard=False)
    try:
        if callable(env):
            register_env("benchmark", lambda _: env())
        config.environment("benchmark" if callable(env) else env)
        algo = config.debugging(seed=seed).build_algo()
        # Seeding RLlib turns this on, which costs time that the other libraries do not pay.
        torch.use_deterministic_algorithms(False)
        yield algo
        algo.stop()
    finally:
        ray.shutdown()
