"""A file for each algorithm, with its settings and its learner."""

from rondo.algorithms.a2c import A2CConfig, A2CLearner
from rondo.algorithms.a3c import A3CConfig, A3CLearner
from rondo.algorithms.appo import APPOConfig, APPOLearner
from rondo.algorithms.bc import BCConfig, BCLearner
from rondo.algorithms.cql import CQLConfig, CQLLearner
from rondo.algorithms.dqn import DQNConfig, DQNLearner
from rondo.algorithms.impala import IMPALAConfig, IMPALALearner
from rondo.algorithms.iql import IQLConfig, IQLLearner
from rondo.algorithms.maddpg import MADDPGConfig, MADDPGLearner
from rondo.algorithms.mappo import MAPPOConfig, MAPPOLearner
from rondo.algorithms.marwil import MARWILConfig, MARWILLearner
from rondo.algorithms.ppo import PPOConfig, PPOLearner
from rondo.algorithms.qmix import QMIXConfig, QMIXLearner
from rondo.algorithms.sac import SACConfig, SACLearner
from rondo.algorithms.td3 import TD3Config, TD3Learner
from rondo.algorithms.tqc import TQCConfig, TQCLearner
from rondo.learning.learner import Learner

__all__ = [
    "A2CConfig",
    "A2CLearner",
    "A3CConfig",
    "A3CLearner",
    "APPOConfig",
    "APPOLearner",
    "BCConfig",
    "BCLearner",
    "CQLConfig",
    "CQLLearner",
    "DQNConfig",
    "DQNLearner",
    "IMPALAConfig",
    "IMPALALearner",
    "IQLConfig",
    "IQLLearner",
    "Learner",
    "MADDPGConfig",
    "MADDPGLearner",
    "MAPPOConfig",
    "MAPPOLearner",
    "MARWILConfig",
    "MARWILLearner",
    "PPOConfig",
    "PPOLearner",
    "QMIXConfig",
    "QMIXLearner",
    "SACConfig",
    "SACLearner",
    "TD3Config",
    "TD3Learner",
    "TQCConfig",
    "TQCLearner",
]
