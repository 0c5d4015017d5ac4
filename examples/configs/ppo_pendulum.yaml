algorithm: PPO
env: Pendulum-v1
gamma: 0.9 # A swing takes few steps.
train_batch_size: 2048
num_epochs: 10
use_kl_loss: false
