# RLlib's own CartPole benchmark: one shared linear layer, on two runners of one env.
algorithm: PPO
env: CartPole-v1
num_env_runners: 2
num_envs_per_env_runner: 1
train_batch_size: 4000
minibatch_size: 128
num_epochs: 6
lr: 3e-4
gamma: 0.99
lambda_: 1.0
clip_param: 0.3
vf_clip_param: 10.0
vf_loss_coeff: 0.01
kl_coeff: 0.2
kl_target: 0.01
grad_clip: null
model_config: {fcnet_hiddens: [32], fcnet_activation: linear, vf_share_layers: true}
