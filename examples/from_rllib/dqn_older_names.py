"""RLlib's older style: `.rollouts`, `.resources`, `model`, and `compute_single_action`."""

import gymnasium as gym

from rondo.rllib import DQNConfig, register_env

register_env("short_pole", lambda config: gym.make("CartPole-v1", max_episode_steps=config["cap"]))

config = (
    DQNConfig()
    .framework("torch")
    .environment("short_pole", env_config={"cap": 100})
    .rollouts(num_rollout_workers=0, num_envs_per_worker=2, batch_mode="truncate_episodes")
    .resources(num_gpus=0)
    .training(
        model={"fcnet_hiddens": [64], "fcnet_activation": "relu"},
        hiddens=[64],
        lr_schedule=[[0, 1e-3], [4000, 5e-4]],
        train_batch_size=32,
        replay_buffer_config={"type": "MultiAgentPrioritizedReplayBuffer", "capacity": 10_000},
        num_atoms=1,
        noisy=False,
    )
    .debugging(seed=0)
)

algo = config.build()
for _ in range(3):
    print("training:", algo.train()["env_runners"]["episode_return_mean"])

env = gym.make("CartPole-v1", max_episode_steps=100)
(obs, _), total, done = env.reset(seed=0), 0.0, False
while not done:
    action = algo.compute_single_action(obs, explore=False)
    obs, reward, terminated, truncated, _ = env.step(action)
    total, done = total + reward, terminated or truncated
print("greedy:", total)
algo.stop()
