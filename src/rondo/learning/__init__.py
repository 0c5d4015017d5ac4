"""The parts of an algorithm: learners, the feeds that bring their data, and their runtime."""

from rondo.config.fields import (
    Count,
    Flag,
    Fraction,
    NonNegative,
    Positive,
    Schedule,
    Size,
    setting,
)
from rondo.learning.learner import Learner
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.offline import DatasetLearner, DatasetSettings
from rondo.learning.on_policy import (
    ActorCriticLearner,
    ActorCriticSettings,
    MinibatchSettings,
    OnPolicyLearner,
    OnPolicySettings,
)
from rondo.learning.spec import LearnerSpec

__all__ = [
    "ActorCriticLearner",
    "ActorCriticSettings",
    "Count",
    "DatasetLearner",
    "DatasetSettings",
    "Flag",
    "Fraction",
    "Learner",
    "LearnerSpec",
    "MinibatchSettings",
    "NonNegative",
    "OnPolicyLearner",
    "OnPolicySettings",
    "Positive",
    "ReplayLearner",
    "ReplayLearnerSettings",
    "Schedule",
    "Size",
    "setting",
]
