# Three agents learn to cover three landmarks.
algorithm: MAPPO
env: mpe/simple_spread-v4
num_envs_per_env_runner: 40
train_batch_size: 1000
minibatch_size: 500
num_epochs: 8
lr: 2e-3
gamma: 0.8 # An agent reaches a landmark in a few steps; a longer view only adds noise.
lambda_: 0.8
use_kl_loss: false
