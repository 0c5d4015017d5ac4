# The default CNN on grey 84x84 frames, four at a time. Learning Pong takes millions of steps.
algorithm: PPO
env: ALE/Pong-v5
env_to_module:
  - {$make: "rondo.connectors:ImagePreprocessing", with: {grey: true, size: 84}}
  - {$make: "rondo.connectors:FrameStacking", with: {num_frames: 4}}
model_config: {fcnet_hiddens: [512], fcnet_activation: relu, vf_share_layers: true}
num_envs_per_env_runner: 8
train_batch_size: 1024
minibatch_size: 256
num_epochs: 4
lambda_: 0.95
lr: 2.5e-4
clip_param: 0.1
entropy_coeff: 0.01
use_kl_loss: false
