"""Whole-batch transforms between env and network, and between experience and loss."""

from rondo.connectors.actions import ClipActions, UnsquashActions
from rondo.connectors.advantages import GeneralAdvantageEstimation, VTrace
from rondo.connectors.base import Connector, Context, JointContext, LearnerContext
from rondo.connectors.curiosity import RandomNetworkDistillation
from rondo.connectors.entries import DropEntries
from rondo.connectors.flatten import FlattenObservations, OneHot, SinglePrecision
from rondo.connectors.history import AgentIdOneHot, FrameStacking, PrevActionsPrevRewards
from rondo.connectors.images import ImagePreprocessing
from rondo.connectors.lambdas import ActionLambda, ObservationLambda
from rondo.connectors.normalising import ClipObservations, MeanStdFilter
from rondo.connectors.per_agent import PerAgentMeanStdFilter
from rondo.connectors.pipeline import Pipeline
from rondo.connectors.rewards import ClipRewards, ScaleRewards
from rondo.connectors.sequences import CutSequences

__all__ = [
    "ActionLambda",
    "AgentIdOneHot",
    "ClipActions",
    "ClipObservations",
    "ClipRewards",
    "Connector",
    "Context",
    "CutSequences",
    "DropEntries",
    "FlattenObservations",
    "FrameStacking",
    "GeneralAdvantageEstimation",
    "ImagePreprocessing",
    "JointContext",
    "LearnerContext",
    "MeanStdFilter",
    "ObservationLambda",
    "OneHot",
    "PerAgentMeanStdFilter",
    "Pipeline",
    "PrevActionsPrevRewards",
    "RandomNetworkDistillation",
    "ScaleRewards",
    "SinglePrecision",
    "UnsquashActions",
    "VTrace",
]
