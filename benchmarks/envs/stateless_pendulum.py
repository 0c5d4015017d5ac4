"""Pendulum without its velocity, which a policy can only recover by remembering."""

import gymnasium
from gymnasium.wrappers import TransformObservation


def make() -> gymnasium.Env:
    angle = gymnasium.spaces.Box(-1, 1, (2,))
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda obs: obs[:2], angle)
