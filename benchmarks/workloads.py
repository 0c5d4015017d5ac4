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
    peers: tuple[str, ...] = ()
    target: float = 0  # Rondo's speed over that of the fastest of `peers`
    sizes: tuple[int, int] | None = None  # of an observation and an action, to count arithmetic
    limit_suffices: bool = False  # whether a target past the one-core limit gives way to that limit
    runners_target: float | None = None  # Rondo on two runners, over Rondo in one process
    startup_target: float | None = None  # the most that Rondo may take, over SB3
    memory_target: float | None = None  # likewise

    @property
    def learning_starts(self) -> int:
        return self.settings.get("num_steps_sampled_before_learning_starts", 0)

    @property
    def steps_per_iteration(self) -> int:
        settings = self.settings
        return settings.get("min_sample_timesteps_per_iteration", settings["train_batch_size"])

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

_LSTM = _PPO | {
    "env": "benchmarks.stateless_cartpole:make",
    "model_config": {
        "fcnet_hiddens": [64],
        "fcnet_activation": "tanh",
        "vf_share_layers": True,
        "use_lstm": True,
        "lstm_cell_size": 64,
        "max_seq_len": 16,
    },
}

_REPLAY = {
    "num_env_runners": 0,
    "num_envs_per_env_runner": 1,
    "replay_buffer_config": {"type": "uniform", "capacity": 100_000},
    "n_step": 1,
    "lr": 3e-4,
    "gamma": 0.99,
}

_DQN = _REPLAY | {
    "algorithm": "DQN",
    "env": "CartPole-v1",
    "train_batch_size": 64,
    "training_intensity": 16,
    "num_steps_sampled_before_learning_starts": 500,
    "min_sample_timesteps_per_iteration": 1000,
    "target_network_update_freq": 500,
    "tau": 1.0,
    "epsilon": 0.05,  # Constant: a library may skip its network on a random move.
    "dueling": False,
    "double_q": False,
    "grad_clip": 10.0,
    "model_config": {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"},
}

_SAC = _REPLAY | {
    "algorithm": "SAC",
    "env": "Pendulum-v1",
    "train_batch_size": 256,
    "training_intensity": 256,
    "num_steps_sampled_before_learning_starts": 256,
    "min_sample_timesteps_per_iteration": 100,
    "target_network_update_freq": 0,
    "tau": 0.005,
    "twin_q": True,
    "initial_alpha": 1.0,
    "grad_clip": None,
    "model_config": {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"},
}

# Agents with equal spaces share one policy.
_SPREAD = _PPO | {
    "env": "mpe/simple_spread-v4",
    "num_envs_per_env_runner": 8,
    "train_batch_size": 1024,
}

ENVS_ALONE = "envs"  # The contender that does nothing else, and a peer to a slow env's workload.
_ALL_PEERS = "rllib", "sb3", "sbx"

WORKLOADS = {
    "small": Workload(
        _SMALL, 10 * 4000, _ALL_PEERS, 7, sizes=(4, 2), limit_suffices=True, runners_target=1.6
    ),
    "small-2x1": Workload(
        _SMALL | {"num_env_runners": 2, "num_envs_per_env_runner": 1},
        4 * 4000,
        ("rllib",),
        20,
        sizes=(4, 2),
        limit_suffices=True,
    ),
    "ppo": Workload(
        _PPO,
        12 * 4096,
        _ALL_PEERS,
        3.5,
        sizes=(4, 2),
        limit_suffices=True,
        startup_target=1,
        memory_target=1.5,
    ),
    "lstm": Workload(_LSTM, 3 * 4096, ("rllib", "sb3"), 3, sizes=(2, 2)),
    "dqn": Workload(_DQN, 6000, ("sb3", "sbx"), 5, sizes=(4, 2)),
    "sac": Workload(_SAC, 400, ("sb3", "sbx"), 1.1, sizes=(3, 1)),
    "spread": Workload(_SPREAD, 4 * 1024, (ENVS_ALONE,), 0.85),
}
