algorithm: PPO
env: HalfCheetah-v5
env_to_module: [{$make: "rondo.connectors:MeanStdFilter", with: {}}]
learner: [{$make: "rondo.connectors:ScaleRewards", with: {}}]
# With wider noise the cheetah falls on its back, and learns to wriggle along at about 1,900.
model_config: {initial_std: 0.25}
gamma: 0.98
lambda_: 0.92
train_batch_size: 2048
lr: [[0, 4e-4], [1000000, 1e-4]]
use_kl_loss: false
