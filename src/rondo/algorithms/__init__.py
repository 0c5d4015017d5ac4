"""A file for each algorithm, with its settings and its learner."""

from rondo.algorithms.learner import Learner
from rondo.algorithms.ppo import PPOConfig, PPOLearner

__all__ = ["Learner", "PPOConfig", "PPOLearner"]
