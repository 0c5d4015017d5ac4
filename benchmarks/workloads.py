"""The workloads, each declared once for all libraries.

Settings are Rondo's flat keys, which are also RLlib's names. All that affects the work is spelt
out, since the libraries' defaults differ.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A training run that every library repeats."""

    settings: dict[str, Any]
    # A number of steps rather than a duration: episodes lengthen as a policy learns, and steps get
    # cheaper, so a faster library given equal time would also be given easier work.
    timed_steps: int
    peers: tuple[str, ...]
    target: float  # Rondo's speed over that of the fastest of `peers`

    @property
    def num_envs(self) -> int:
        runners = max(1, self.settings["num_env_runners"])
        return runners * self.settings["num_envs_per_env_runner"]


# RLlib's own CartPole benchmark.
_SMALL = {
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "num_env_runners": 0,
    "num_envs_per_env_runner": 32,
    "train_batch_size": 4000,
    "minibatch_size": 128,
    "num_epochs": 6,
    "lr": 3e-4,
    "gamma": 0.99,
    "lambda_": 1.0,
    "clip_param": 0.3,
    "vf_clip_param": 10.0,
    "vf_loss_coeff": 0.01,
    "use_kl_loss": True,
    "kl_coeff": 0.2,
    "kl_target": 0.01,
    "entropy_coeff": 0.0,
    "grad_clip": None,
    "model_config": {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True},
}

# The loss that all four libraries can compute: the two Baselines always clip gradients, and have
# neither a KL penalty nor a cap on the value loss.
_PPO = {
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "num_env_runners": 0,
    "num_envs_per_env_runner": 32,
    "train_batch_size": 4096,
    "minibatch_size": 512,
    "num_epochs": 4,
    "lr": 3e-4,
    "gamma": 0.99,
    "lambda_": 0.95,
    "clip_param": 0.2,
    "vf_clip_param": 1e9,
    "vf_loss_coeff": 0.5,
    "use_kl_loss": False,
    "entropy_coeff": 0.0,
    "grad_clip": 0.5,
    "model_config": {
        "fcnet_hiddens": [64, 64],
        "fcnet_activation": "tanh",
        "vf_share_layers": False,
    },
}

WORKLOADS = {
    "small": Workload(_SMALL, timed_steps=10 * 4000, peers=("rllib", "sb3", "sbx"), target=4),
    "small-2x1": Workload(
        _SMALL | {"num_env_runners": 2, "num_envs_per_env_runner": 1},
        timed_steps=4 * 4000,
        peers=("rllib",),
        target=10,
    ),
    "ppo": Workload(_PPO, timed_steps=12 * 4096, peers=("rllib", "sb3", "sbx"), target=2.5),
}
