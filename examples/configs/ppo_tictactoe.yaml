# PPO learns tic-tac-toe from games against itself and frozen snapshots of its past.
algorithm: PPO
env: classic/tictactoe-v3
callbacks_class:
  $make: rondo:SelfPlay
  with: {pool_size: 20, interval: 4, mirror: 0.5}
num_envs_per_env_runner: 64
train_batch_size: 1024
minibatch_size: 128
lr: 2e-3
lambda_: 0.7
entropy_coeff: 0.1 # A policy that settles on one line never meets the boards that others play.
use_kl_loss: false
model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu}
