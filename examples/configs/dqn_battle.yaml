# One DQN policy drives all of red, against a blue team that moves at random.
algorithm: DQN
env: magent2.environments.battle_v4:parallel_env
env_config: {map_size: 16, max_cycles: 100}
policies: {red: {}, blue: {act: random}}
policy_mapping: {red_*: red, blue_*: blue}
gamma: 0.95
train_batch_size: 64
td_error_loss_fn: huber
normalize_rewards: false # Scaled up, the small cost of attacking stops it before its first kills.
model_config: {conv_filters: [], fcnet_hiddens: [64, 64]} # A CNN, the default here, is slower.
replay_buffer_config: {capacity: 100000}
