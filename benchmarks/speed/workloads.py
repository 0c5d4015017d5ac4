"""The workloads, each declared once for all libraries.

Settings are Rondo's flat keys, which are also RLlib's names. All that affects the work is spelt
out, since the libraries' defaults differ.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Frames(NamedTuple):
    """Observations are the latest frames, made grey and square."""

    side: int
    stacked: int


@dataclass(frozen=True)
class Workload:
    """A training run that every library repeats."""

    settings: dict[str, Any]
    # A number of steps rather than a duration: episodes lengthen as a policy learns, and steps get
    # cheaper, so a faster library given equal time would also be given easier work.
    timed_steps: int
    peers: tuple[str, ...] = ()
    target: float = 0  # Rondo's speed over that of the fastest of `peers`
    frames: Frames | None = None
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
    "env": "benchmarks.envs.stateless_cartpole:make",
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
    "td_error_loss_fn": "huber",
    "grad_clip": 10.0,
    "model_config": {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"},
}

_DQN_LSTM = _DQN | {
    "env": _LSTM["env"],
    "train_batch_size": 256,
    "burn_in_len": 4,
    "double_q": True,
    "min_sample_timesteps_per_iteration": 512,
    "model_config": {
        "fcnet_hiddens": [64],
        "fcnet_activation": "relu",
        "use_lstm": True,
        "lstm_cell_size": 64,
        "max_seq_len": 16,
    },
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

# The peers of these two bring their own compiled CartPoles.
_COMPILED = _PPO | {"env": "examples.envs.compiled_envs:CartPole"}
_WIDE = _PPO | {
    "env": "benchmarks.envs.vector_cartpole:make",
    "env_config": {"num_envs": 1024},
    "num_envs_per_env_runner": 1024,
    "train_batch_size": 32_768,
    "minibatch_size": 4096,
    "num_epochs": 2,
}

_CUSTOM = _PPO | {
    "encoder": "benchmarks.speed.user_networks:NormalisedEncoder",
    "model_config": {"vf_share_layers": False},
}

# The default convolutions of both libraries are those of Mnih et al. (2015).
_PONG = _PPO | {
    "env": "ALE/Pong-v5",
    "num_envs_per_env_runner": 8,
    "train_batch_size": 1024,
    "minibatch_size": 256,
    "model_config": {"fcnet_hiddens": [512], "fcnet_activation": "relu", "vf_share_layers": True},
}

ENVS_ALONE = "envs"  # The contender that does nothing else, and a peer to a slow env's workload.
_PYTHON_PEERS, _COMPILED_PEERS = ("rllib", "sb3", "sbx"), ("rltools", "rejax")

WORKLOADS = {
    "small": Workload(_SMALL, 10 * 4000, _PYTHON_PEERS, 8, runners_target=1.5),
    "small-2x1": Workload(
        _SMALL | {"num_env_runners": 2, "num_envs_per_env_runner": 1}, 4 * 4000, ("rllib",), 30
    ),
    "ppo": Workload(_PPO, 12 * 4096, _PYTHON_PEERS, 4, startup_target=1, memory_target=1.5),
    "compiled": Workload(_COMPILED, 128 * 4096, _COMPILED_PEERS, 1.1),
    "wide": Workload(_WIDE, 16 * 32_768, _COMPILED_PEERS, 1.3),
    "custom": Workload(_CUSTOM, 12 * 4096, ("rondo-ppo",), 0.65),
    "lstm": Workload(_LSTM, 3 * 4096, ("rllib", "sb3"), 9),
    "dqn": Workload(_DQN, 6000, ("sb3", "sbx"), 8),
    "dqn-lstm": Workload(_DQN_LSTM, 1024, ("rllib",), 5),
    "sac": Workload(_SAC, 400, ("sb3", "sbx"), 1.3),
    "pong": Workload(_PONG, 1024, ("sb3",), 1.3, frames=Frames(84, 4)),
    "spread": Workload(_SPREAD, 4 * 1024, (ENVS_ALONE,), 0.85),
}
