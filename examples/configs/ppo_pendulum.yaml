algorithm: PPO
env: Pendulum-v1
gamma: 0.9 # A swing takes few steps, and small returns are easier on the critic.
num_epochs: 10
minibatch_size: 128
lr: 2e-3
use_kl_loss: false
