"""RLlib's present style: train PPO, evaluate as it goes, save, and go on with another rate."""

import tempfile

from rondo.rllib import (
    ENV_RUNNER_RESULTS,
    EPISODE_RETURN_MEAN,
    EVALUATION_RESULTS,
    PPO,
    DefaultModelConfig,
    MeanStdFilter,
    PPOConfig,
    RLlibCallback,
)


class CountLongEpisodes(RLlibCallback):
    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        metrics_logger.log_value("long_episodes", int(len(episode) > 50), reduce="sum")


config = (
    PPOConfig()
    .api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
    .environment("CartPole-v1")
    .env_runners(
        num_env_runners=0,
        num_envs_per_env_runner=4,
        env_to_module_connector=lambda env, spaces, device: MeanStdFilter(),
    )
    .learners(num_learners=0, num_gpus_per_learner=0)
    .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[32, 32], vf_share_layers=False))
    .training(train_batch_size_per_learner=1000, minibatch_size=125, num_epochs=6, lr=2e-3)
    .evaluation(
        evaluation_interval=2,
        evaluation_duration=3,
        evaluation_duration_unit="episodes",
        evaluation_config=PPOConfig.overrides(explore=False),
    )
    .callbacks(CountLongEpisodes)
    .debugging(seed=0)
)

algo = config.build_algo()
for _ in range(4):
    result = algo.train()
print("long episodes:", result[ENV_RUNNER_RESULTS]["long_episodes"])
print("evaluation:", result[EVALUATION_RESULTS][ENV_RUNNER_RESULTS][EPISODE_RETURN_MEAN])

with tempfile.TemporaryDirectory() as folder:
    path = algo.save_to_path(folder)
    algo.stop()

    loaded = PPO.from_checkpoint(path)
    print("iteration:", loaded.train()["training_iteration"])
    loaded.stop()

    slower = config.training(lr=1e-4).build_algo()
    slower.restore_from_path(path)
    print("iteration:", slower.train()["training_iteration"])
    slower.stop()
