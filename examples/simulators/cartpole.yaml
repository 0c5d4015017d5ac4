# The trainer for cartpole.js.
algorithm: PPO
env:
  $make: rondo:ExternalEnv
  with:
    observation_space: {$space: {type: Box, shape: [4], dtype: float32, low: -.inf, high: .inf}}
    action_space: {$space: {type: Discrete, n: 2, start: 0, dtype: int64}}
    port: 9900
    episode_timeout_s: 10
