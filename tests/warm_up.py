"""Compiles the usual kernels and the largest imports once, and not in each test process."""

import importlib

from rondo import DQNConfig, PPOConfig, SACConfig
from tests.compiled_envs import Board

REPLAY = {"num_steps_sampled_before_learning_starts": 0, "min_sample_timesteps_per_iteration": 200}
SEQUENCES = {"model_config": {"use_lstm": True}, "replay_buffer_config": {"type": "prioritized"}}

if __name__ == "__main__":
    for config in (
        PPOConfig().environment("CartPole-v1"),
        PPOConfig().environment("Pendulum-v1").rl_module(model_config={"use_lstm": True}),
        PPOConfig().environment(Board),
        DQNConfig().environment("CartPole-v1").update_from_dict(REPLAY),
        DQNConfig().environment("CartPole-v1").update_from_dict(REPLAY | SEQUENCES),
        SACConfig().environment("Pendulum-v1").update_from_dict(REPLAY),
    ):
        with config.training(train_batch_size=64).build() as algo:
            algo.train()
    for module in "torch._dynamo", "torch.onnx", "matplotlib.pyplot", "scipy.stats", "rondo.cli":
        importlib.import_module(module)
