# Flip 20 bits into a goal. Run it from the repository's root, where the env's module is found.
algorithm: DQN
env: benchmarks.envs.bit_flip:BitFlip
replay_buffer_config: {type: hindsight}
model_config: {fcnet_hiddens: [256]}
gamma: 0.9
lr: 1e-3
