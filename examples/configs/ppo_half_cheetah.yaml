algorithm: PPO
env: HalfCheetah-v5
# These reach a good gait in fewer steps than the defaults do.
model_config: {initial_std: 0.25}
gamma: 0.98
lambda_: 0.92
train_batch_size: 2048
lr: [[0, 4e-4], [1000000, 1e-4]]
use_kl_loss: false
