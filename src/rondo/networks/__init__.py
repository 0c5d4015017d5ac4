"""Torch modules: encoders, heads and action distributions."""

from rondo.networks.actor_critic import ActorCritic
from rondo.networks.distributions import ActionDistribution
from rondo.networks.policy_network import PolicyNetwork

__all__ = ["ActionDistribution", "ActorCritic", "PolicyNetwork"]
