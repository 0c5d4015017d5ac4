algorithm: PPO
env: LunarLander-v3
gamma: 0.999 # The reward for landing comes hundreds of steps late.
lambda_: 0.98
minibatch_size: 128
entropy_coeff: 0.01
use_kl_loss: false
