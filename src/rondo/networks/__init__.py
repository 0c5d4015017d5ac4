"""Torch modules: encoders, heads and action distributions."""

from rondo.networks.actor_critic import ActorCritic
from rondo.networks.convolutional import ImageEncoder
from rondo.networks.dense import DenseStack
from rondo.networks.distributions import ActionDistribution
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.recurrent import counted_rows

__all__ = [
    "ActionDistribution",
    "ActorCritic",
    "DenseStack",
    "ImageEncoder",
    "PolicyNetwork",
    "counted_rows",
]
