algorithm: DQN
env: Acrobot-v1
normalize_observations: false # Centred inputs make it slower to find the first goal.
n_step: 5 # The only signal is the episode's end: carry it back faster.
target_network_update_freq: 250
train_batch_size: 64
td_error_loss_fn: huber
