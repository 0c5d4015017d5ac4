"""A file for each algorithm, with its settings and its learner."""

from rondo.algorithms.dqn import DQNConfig, DQNLearner
from rondo.algorithms.learner import Learner
from rondo.algorithms.maddpg import MADDPGConfig, MADDPGLearner
from rondo.algorithms.mappo import MAPPOConfig, MAPPOLearner
from rondo.algorithms.ppo import PPOConfig, PPOLearner

__all__ = [
    "DQNConfig",
    "DQNLearner",
    "Learner",
    "MADDPGConfig",
    "MADDPGLearner",
    "MAPPOConfig",
    "MAPPOLearner",
    "PPOConfig",
    "PPOLearner",
]
