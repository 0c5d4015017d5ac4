# CartPole without velocities. Run it from the repository's root, where the env's module is found.
algorithm: DQN
env: benchmarks.envs.stateless_cartpole:make
model_config: {fcnet_hiddens: [64], use_lstm: true, max_seq_len: 8, lstm_use_prev_action: true}
burn_in_len: 4
training_intensity: 12
lr: [[0, 1e-3], [150000, 3e-5]] # At a constant rate, the greedy policy's score swings to the end.
epsilon: [[0, 1.0], [10000, 0.05], [100000, 0.01]]
