"""One place from which an RLlib script can import what it took from all over `ray.rllib`."""

from typing import TYPE_CHECKING, Any

import gymnasium

from rondo.algorithms import (
    A2CConfig,
    A3CConfig,
    APPOConfig,
    BCConfig,
    CQLConfig,
    DQNConfig,
    IMPALAConfig,
    IQLConfig,
    MADDPGConfig,
    MAPPOConfig,
    MARWILConfig,
    PPOConfig,
    QMIXConfig,
    SACConfig,
    TD3Config,
    TQCConfig,
)
from rondo.callbacks import Callback
from rondo.client import PolicyClient
from rondo.compat.rllib.algorithms import (
    A2C,
    A3C,
    APPO,
    BC,
    CQL,
    DQN,
    IMPALA,
    IQL,
    MADDPG,
    MAPPO,
    MARWIL,
    PPO,
    QMIX,
    SAC,
    TD3,
    TQC,
)
from rondo.compat.rllib.connectors import (
    EpisodeView,
    FlattenObservations,
    FrameStackingEnvToModule,
    FrameStackingLearner,
    MeanStdFilter,
    MultiAgentObservationPreprocessor,
    PrevActionsPrevRewards,
    SingleAgentObservationPreprocessor,
)
from rondo.compat.rllib.helpers import (
    make_target_network,
    normc_initializer,
    override,
    same_padding,
    try_import_torch,
    valid_padding,
)
from rondo.compat.rllib.modules import (
    Columns,
    InferenceOnlyAPI,
    TargetNetworkAPI,
    TorchRLModule,
    ValueFunctionAPI,
)
from rondo.compat.rllib.specs import MultiRLModuleSpec, RLModuleSpec
from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec
from rondo.connectors import GeneralAdvantageEstimation
from rondo.envs.sources import EnvContext
from rondo.errors import ConfigError
from rondo.foreign_names import advice_on
from rondo.policy.policy import Policy
from rondo.registry import register_env
from rondo.reporting.custom_metrics import MetricsLogger
from rondo.training.algorithm import Algorithm

__all__ = [
    "A2C", "A3C", "APPO", "BC", "CQL", "DEFAULT_MODULE_ID", "DEFAULT_POLICY_ID", "DQN",
    "ENV_RUNNER_RESULTS", "EPISODE_LEN_MEAN", "EPISODE_RETURN_MEAN", "EVALUATION_RESULTS",
    "FLOAT_MIN", "IMPALA", "IQL", "LEARNER_RESULTS", "MADDPG", "MAPPO", "MARWIL",
    "NUM_ENV_STEPS_SAMPLED_LIFETIME", "PPO", "QMIX", "SAC", "TARGET_NETWORK_ACTION_DIST_INPUTS",
    "TD3", "TQC", "TRAINING_ITERATION", "A2CConfig", "A3CConfig", "APPOConfig", "AgentID",
    "Algorithm", "AlgorithmConfig", "BCConfig", "CQLConfig", "Columns", "DQNConfig",
    "DefaultCallbacks", "DefaultModelConfig", "EnvContext", "EpisodeType", "FlattenObservations",
    "FrameStackingEnvToModule", "FrameStackingLearner", "GeneralAdvantageEstimation",
    "IMPALAConfig", "IQLConfig", "Impala", "ImpalaConfig", "InferenceOnlyAPI", "MADDPGConfig",
    "MAPPOConfig", "MARWILConfig", "MeanStdFilter", "MetricsLogger", "ModuleID", "MultiAgentDict",
    "MultiAgentEnv", "MultiAgentEpisode", "MultiAgentObservationPreprocessor", "MultiRLModuleSpec",
    "NetworkType", "ObservationPreprocessor", "PPOConfig", "Policy", "PolicyClient", "PolicyID",
    "PolicySpec", "PrevActionsPrevRewards", "QMIXConfig", "QMix", "QMixConfig", "RLModule",
    "RLModuleSpec", "RLlibCallback", "ResultDict", "SACConfig", "SingleAgentEpisode",
    "SingleAgentObservationPreprocessor", "StateDict", "TD3Config", "TQCConfig", "TargetNetworkAPI",
    "TensorStructType", "TensorType", "TorchRLModule", "ValueFunctionAPI", "make_target_network",
    "normc_initializer", "override", "register_env", "same_padding", "try_import_torch",
    "valid_padding",
]  # fmt: skip

DEFAULT_MODULE_ID = DEFAULT_POLICY_ID = "default_policy"
TRAINING_ITERATION = "training_iteration"
ENV_RUNNER_RESULTS, EVALUATION_RESULTS, LEARNER_RESULTS = "env_runners", "evaluation", "learners"
EPISODE_LEN_MEAN, EPISODE_RETURN_MEAN = "episode_len_mean", "episode_return_mean"
NUM_ENV_STEPS_SAMPLED_LIFETIME = "num_env_steps_sampled_lifetime"
TARGET_NETWORK_ACTION_DIST_INPUTS = "target_network_action_dist_inputs"
FLOAT_MIN = -3.4e38

RLlibCallback = DefaultCallbacks = Callback
DefaultModelConfig = dict
Impala, ImpalaConfig = IMPALA, IMPALAConfig
QMix, QMixConfig = QMIX, QMIXConfig
RLModule = TorchRLModule
ObservationPreprocessor = SingleAgentObservationPreprocessor

# Names that serve in annotations.
SingleAgentEpisode = MultiAgentEpisode = EpisodeType = EpisodeView
AgentID = ModuleID = PolicyID = NetworkType = TensorType = TensorStructType = Any
MultiAgentDict = ResultDict = StateDict = dict

if not TYPE_CHECKING:  # Type checkers should go on finding misspelt imports.

    def __getattr__(name: str) -> Any:
        # `from ... import` would replace an AttributeError's message with its own.
        if advice := advice_on("import", name):
            raise ConfigError(advice)
        raise AttributeError(f"module 'rondo.rllib' has no attribute {name!r}")


class MultiAgentEnv(gymnasium.Env[Any, Any]):
    """A base for an env whose `reset` and `step` speak in dicts by agent, with "__all__"."""

    agents: list[Any] = []
    possible_agents: list[Any] = []
    observation_spaces: dict[Any, gymnasium.Space[Any]] | None = None
    action_spaces: dict[Any, gymnasium.Space[Any]] | None = None

    def get_observation_space(self, agent_id: Any) -> gymnasium.Space[Any]:
        """The observation space of one agent."""
        return _space_of(agent_id, self.observation_spaces or self.observation_space)

    def get_action_space(self, agent_id: Any) -> gymnasium.Space[Any]:
        """The action space of one agent."""
        return _space_of(agent_id, self.action_spaces or self.action_space)

    @property
    def num_agents(self) -> int:
        """The number of agents now in play."""
        return len(self.agents)

    @property
    def max_num_agents(self) -> int:
        """The number of agents that may ever play."""
        return len(self.possible_agents)


def _space_of(agent_id: Any, spaces: Any) -> gymnasium.Space[Any]:
    by_agent = isinstance(spaces, dict | gymnasium.spaces.Dict) and agent_id in list(spaces)
    space: gymnasium.Space[Any] = spaces[agent_id] if by_agent else spaces
    return space
