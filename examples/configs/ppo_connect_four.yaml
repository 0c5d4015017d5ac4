# PPO learns connect four from a pool of its past selves, and meets the hardest of them most.
algorithm: PPO
env: classic/connect_four-v3
callbacks_class:
  $make: rondo:SelfPlay
  with: {matchmaking: pfsp, pool_size: 50, interval: 5, in_play: 4, mirror: 0.5}
num_envs_per_env_runner: 128
train_batch_size: 4096
minibatch_size: 512
num_epochs: 4
lr: 1e-3
lambda_: 0.7
entropy_coeff: 0.03
use_kl_loss: false
model_config: {conv_filters: [], fcnet_hiddens: [256, 256], fcnet_activation: relu}
