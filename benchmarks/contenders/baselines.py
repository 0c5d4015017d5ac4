"""What Stable-Baselines3 and SBX share: their settings and their training call."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.contenders import Iterate
from benchmarks.workloads import Workload


def _ppo_arguments(workload: Workload) -> dict[str, Any]:
    # Left out: the KL penalty and the cap on the value loss, which neither library has. Their
    # `target_kl` and `clip_range_vf` mean other things; SB3's `target_kl` would cut epochs short.
    settings = workload.settings
    return {
        "n_steps": math.ceil(settings["train_batch_size"] / workload.num_envs),
        "batch_size": settings["minibatch_size"],
        "n_epochs": settings["num_epochs"],
        "learning_rate": settings["lr"],
        "gamma": settings["gamma"],
        "gae_lambda": settings["lambda_"],
        "clip_range": settings["clip_param"],
        "vf_coef": settings["vf_loss_coeff"],
        "ent_coef": settings["entropy_coeff"],
        "max_grad_norm": settings["grad_clip"] or math.inf,  # clipping has no off switch
    }


_ARGUMENTS = {"PPO": _ppo_arguments}


@contextmanager
def start(
    workload: Workload, seed: int, library: ModuleType, activations: Mapping[str, Any]
) -> Iterator[Iterate]:
    settings = workload.settings
    algorithm, network = settings["algorithm"], settings["model_config"]
    # No Monitor wrapper: they are spared the episode statistics that Rondo and RLlib keep.
    envs = DummyVecEnv([partial(gymnasium.make, settings["env"])] * workload.num_envs)
    model = getattr(library, algorithm)(
        "MlpPolicy",
        envs,
        # `net_arch` cannot share a layer: the policy and the value function each get their own.
        policy_kwargs={
            "net_arch": network["fcnet_hiddens"],
            "activation_fn": activations[network["fcnet_activation"]],
        },
        seed=seed,
        device="cpu",
        **_ARGUMENTS[algorithm](workload),
    )
    # Without a logger of its own, each `learn` would make a log folder.
    model.set_logger(Logger(folder=None, output_formats=[]))

    def iterate() -> int:
        model.learn(settings["train_batch_size"], log_interval=None, reset_num_timesteps=False)
        return model.num_timesteps

    with closing(envs):
        yield iterate
