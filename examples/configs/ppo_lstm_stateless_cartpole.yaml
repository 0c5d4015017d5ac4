# CartPole without velocities. Run it from the repository's root, where the env's module is found.
algorithm: PPO
env: benchmarks.envs.stateless_cartpole:make
model_config:
  fcnet_hiddens: [64]
  use_lstm: true
  lstm_cell_size: 64
  max_seq_len: 8
  lstm_use_prev_action: true
  vf_share_layers: true
num_envs_per_env_runner: 32
train_batch_size: 2048
minibatch_size: 256
num_epochs: 4
gamma: 0.98
use_kl_loss: false
