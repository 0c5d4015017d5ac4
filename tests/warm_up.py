"""Compiles the usual kernels once. On a fresh machine, each test process would do it for itself."""

from rondo import DQNConfig, PPOConfig, SACConfig
from tests.compiled_envs import Board

REPLAY = {"num_steps_sampled_before_learning_starts": 0, "min_sample_timesteps_per_iteration": 200}

if __name__ == "__main__":
    for config in (
        PPOConfig().environment("CartPole-v1"),
        PPOConfig().environment("Pendulum-v1").rl_module(model_config={"use_lstm": True}),
        PPOConfig().environment(Board),
        DQNConfig().environment("CartPole-v1").update_from_dict(REPLAY),
        SACConfig().environment("Pendulum-v1").update_from_dict(REPLAY),
    ):
        with config.training(train_batch_size=64).build() as algo:
            algo.train()
