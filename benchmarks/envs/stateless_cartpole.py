"""CartPole without its velocities, which a policy can only recover by remembering."""

import gymnasium
from gymnasium.wrappers import TransformObservation


def make() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    full = env.observation_space
    assert isinstance(full, gymnasium.spaces.Box)
    positions = gymnasium.spaces.Box(full.low[::2], full.high[::2])
    return TransformObservation(env, lambda obs: obs[::2], positions)
