# A speaker that sees the goal learns to name it, and a listener learns to go there.
algorithm: MADDPG
env: mpe/simple_speaker_listener-v4
num_envs_per_env_runner: 16
train_batch_size: 256
training_intensity: 16
lr: 3e-3
gamma: 0.85 # Episodes last 25 steps, and a move shows its worth within a few.
tau: 0.05
choice_update: gumbel # Sampled words settle on a meaning each more often than greedy ones.
