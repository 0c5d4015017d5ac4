"""Torch modules, and the parts from which they are made."""

from rondo.networks.actor_critic import ActorCritic
from rondo.networks.convolutional import ImageEncoder
from rondo.networks.default_modules import ActorCriticModule, ActorModule, QModule
from rondo.networks.dense import DenseStack
from rondo.networks.deterministic import DeterministicActor
from rondo.networks.distributions import ActionDistribution
from rondo.networks.encoders import build_encoder
from rondo.networks.module import Module
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_network import QNetwork
from rondo.networks.recurrent import History, counted_rows, unpad
from rondo.networks.squashed import SquashedActor

__all__ = [
    "ActionDistribution",
    "ActorCritic",
    "ActorCriticModule",
    "ActorModule",
    "DenseStack",
    "DeterministicActor",
    "History",
    "ImageEncoder",
    "Module",
    "PolicyNetwork",
    "QModule",
    "QNetwork",
    "SquashedActor",
    "build_encoder",
    "counted_rows",
    "unpad",
]
