# CartPole without velocities. Run it from the repository's root, where the env's module is found.
algorithm: DQN
env: benchmarks.stateless_cartpole:make
model_config: {fcnet_hiddens: [64], use_lstm: true, max_seq_len: 8, lstm_use_prev_action: true}
burn_in_len: 4
train_batch_size: 256
