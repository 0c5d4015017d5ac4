"""What Stable-Baselines3 and SBX share: their settings and their training call."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack

from benchmarks.speed import plain_envs
from benchmarks.speed.contenders import Training
from benchmarks.speed.workloads import Workload


def _ppo_arguments(workload: Workload) -> dict[str, Any]:
    # Left out: the KL penalty and the cap on the value loss, which neither library has. Their
    # `target_kl` and `clip_range_vf` mean other things; SB3's `target_kl` would cut epochs short.
    settings = workload.settings
    return {
        "n_steps": math.ceil(settings["train_batch_size"] / workload.num_envs),
        "batch_size": settings["minibatch_size"],
        "n_epochs": settings["num_epochs"],
        "gae_lambda": settings["lambda_"],
        "clip_range": settings["clip_param"],
        "vf_coef": settings["vf_loss_coeff"],
        "ent_coef": settings["entropy_coeff"],
        "max_grad_norm": settings["grad_clip"] or math.inf,  # clipping has no off switch
    }


def _replay_arguments(workload: Workload) -> dict[str, Any]:
    settings = workload.settings
    return {
        "buffer_size": settings["replay_buffer_config"]["capacity"],
        "batch_size": settings["train_batch_size"],
        "train_freq": settings["train_batch_size"] // settings["training_intensity"],
        "gradient_steps": 1,
        "learning_starts": workload.learning_starts,
        "n_steps": settings["n_step"],
        "tau": settings["tau"],
    }


def _dqn_arguments(workload: Workload) -> dict[str, Any]:
    # Neither has dueling heads or double Q-learning. SB3 clips gradients at 10, and SBX does not.
    settings = workload.settings
    return _replay_arguments(workload) | {
        "target_update_interval": settings["target_network_update_freq"],
        "exploration_initial_eps": settings["epsilon"],
        "exploration_final_eps": settings["epsilon"],
    }


# Both tune SAC's temperature from 1, with two critics, and move every network at each update.
_ARGUMENTS = {"PPO": _ppo_arguments, "DQN": _dqn_arguments, "SAC": _replay_arguments}


def dense_policy(workload: Workload, activations: Mapping[str, Any]) -> dict[str, Any]:
    network = workload.settings["model_config"]
    # `net_arch` cannot share a layer: the policy and the value function each get their own.
    shape = {
        "net_arch": network["fcnet_hiddens"],
        "activation_fn": activations[network["fcnet_activation"]],
    }
    return {"policy": "MlpPolicy", "policy_kwargs": shape}


def _envs(workload: Workload) -> VecEnv:
    make = partial(plain_envs.make, workload.settings["env"])
    if (frames := workload.frames) is None:
        return DummyVecEnv([make] * workload.num_envs)
    # Of its Atari wrappers, only the one that makes frames grey and small: the env skips frames.
    from stable_baselines3.common.atari_wrappers import WarpFrame

    makers = [lambda: WarpFrame(make(), frames.side, frames.side)] * workload.num_envs
    return VecFrameStack(DummyVecEnv(makers), frames.stacked)


@contextmanager
def start(
    workload: Workload, seed: int, algorithm: type, policy: Mapping[str, Any]
) -> Iterator[Training]:
    settings = workload.settings
    arguments = {"learning_rate": settings["lr"], "gamma": settings["gamma"], **policy}
    arguments |= _ARGUMENTS[settings["algorithm"]](workload)
    with _built(algorithm, arguments, _envs(workload), seed) as model:

        def iterate() -> int:
            model.learn(workload.steps_per_iteration, log_interval=None, reset_num_timesteps=False)
            return model.num_timesteps

        yield Training(iterate)


class _Until(BaseCallback):
    def __init__(self, done: Callable[[], bool]) -> None:
        super().__init__()
        self._done, self._going = done, True

    def _on_rollout_end(self) -> None:
        self._going = not self._done()

    def _on_step(self) -> bool:
        return self._going


def train(
    settings: dict[str, Any],
    make_env: Callable[[], Any],
    seed: int,
    done: Callable[[], bool],
    algorithm: type,
) -> None:
    """One call of `learn`, since schedules run over its length."""
    arguments = {"policy": "MlpPolicy", **settings}
    makers, steps = [make_env] * arguments.pop("n_envs"), arguments.pop("n_timesteps")
    with _built(algorithm, arguments, DummyVecEnv(makers), seed) as model:
        model.learn(steps, _Until(done), log_interval=None)


@contextmanager
def _built(algorithm: type, arguments: dict[str, Any], envs: VecEnv, seed: int) -> Iterator[Any]:
    # No Monitor wrapper: they are spared the episode statistics that Rondo and RLlib keep.
    with closing(envs):
        model = algorithm(env=envs, seed=seed, device="cpu", **arguments)
        # Without a logger of its own, each `learn` would make a log folder.
        model.set_logger(Logger(folder=None, output_formats=[]))
        yield model
