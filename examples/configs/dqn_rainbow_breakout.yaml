# All of Rainbow's parts, on MinAtar's Breakout. Double, dueling and 3-step targets are the defaults.
algorithm: DQN
env: minatar.gym:BaseEnv
env_config: {game: breakout}
model_config: {conv_filters: [[16, 3, 1, valid]], fcnet_hiddens: [128]}
num_atoms: 51
v_min: 0
v_max: 15
noisy: true
replay_buffer_config: {type: prioritized, capacity: 100000}
num_envs_per_env_runner: 16
training_intensity: 8
target_network_update_freq: 2000
num_steps_sampled_before_learning_starts: 5000
lr: 1e-3
