# Pendulum without velocity. Run it from the repository's root, where the env's module is found.
algorithm: SAC
env: benchmarks.envs.stateless_pendulum:make
model_config: {fcnet_hiddens: [64, 64], use_lstm: true, lstm_cell_size: 32, max_seq_len: 8, lstm_use_prev_action: true}
burn_in_len: 4
train_batch_size: 256
training_intensity: 64
tau: 0.02
n_step: 2
