"""Gymnasium's CartPole in its NumPy form, in which one call steps every member."""

import gymnasium


def make(num_envs: int) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec("CartPole-v1", num_envs)
