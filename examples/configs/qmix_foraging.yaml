# Two agents that see two cells around them must lift each piece of food together.
algorithm: QMIX
env: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
num_envs_per_env_runner: 64
model_config: {use_gru: true, fcnet_hiddens: [128, 128], head_fcnet_hiddens: [], max_seq_len: 25}
env_to_module: [AgentIdOneHot]
gamma: 0.95
lambda_: 0.8
lr: 1e-3
train_batch_size: 512
training_intensity: 8
tau: 0.05
target_network_update_freq: 0
epsilon: [[0, 1.0], [100000, 0.15], [500000, 0.03]]
replay_buffer_config: {type: prioritized, capacity: 250000} # At first, few games pay anything.
