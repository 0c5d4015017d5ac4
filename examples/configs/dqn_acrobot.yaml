algorithm: DQN
env: Acrobot-v1
n_step: 5 # The only signal is the episode's end: carry it back faster.
target_network_update_freq: 250
