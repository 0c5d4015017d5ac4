# A ball rolls to a goal in a U-shaped maze, and is paid only while it is there.
algorithm: SAC
env: gymnasium_robotics:PointMaze_UMaze-v3
replay_buffer_config: {type: hindsight}
training_intensity: 64
n_step: 3
