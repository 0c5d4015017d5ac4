"""One place from which an RLlib script can import what it took from all over `ray.rllib`."""

from typing import TYPE_CHECKING, Any

import gymnasium

from rondo import connectors
from rondo.algorithms import (
    APPOConfig,
    BCConfig,
    DQNConfig,
    IMPALAConfig,
    MARWILConfig,
    PPOConfig,
    SACConfig,
    TQCConfig,
)
from rondo.callbacks import Callback
from rondo.compat.rllib.algorithms import APPO, BC, DQN, IMPALA, MARWIL, PPO, SAC
from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec
from rondo.envs.sources import EnvContext
from rondo.errors import ConfigError
from rondo.foreign_names import advice_on
from rondo.policy.policy import Policy
from rondo.registry import register_env
from rondo.training.algorithm import Algorithm

__all__ = [
    "APPO",
    "BC",
    "DEFAULT_MODULE_ID",
    "DEFAULT_POLICY_ID",
    "DQN",
    "ENV_RUNNER_RESULTS",
    "EPISODE_LEN_MEAN",
    "EPISODE_RETURN_MEAN",
    "EVALUATION_RESULTS",
    "IMPALA",
    "LEARNER_RESULTS",
    "MARWIL",
    "NUM_ENV_STEPS_SAMPLED_LIFETIME",
    "PPO",
    "SAC",
    "TRAINING_ITERATION",
    "APPOConfig",
    "Algorithm",
    "AlgorithmConfig",
    "BCConfig",
    "DQNConfig",
    "DefaultCallbacks",
    "DefaultModelConfig",
    "EnvContext",
    "FlattenObservations",
    "IMPALAConfig",
    "Impala",
    "ImpalaConfig",
    "MARWILConfig",
    "MeanStdFilter",
    "MultiAgentEnv",
    "PPOConfig",
    "Policy",
    "PolicySpec",
    "RLlibCallback",
    "SACConfig",
    "TQCConfig",
    "register_env",
]

DEFAULT_MODULE_ID = DEFAULT_POLICY_ID = "default_policy"
TRAINING_ITERATION = "training_iteration"
ENV_RUNNER_RESULTS, EVALUATION_RESULTS, LEARNER_RESULTS = "env_runners", "evaluation", "learners"
EPISODE_LEN_MEAN, EPISODE_RETURN_MEAN = "episode_len_mean", "episode_return_mean"
NUM_ENV_STEPS_SAMPLED_LIFETIME = "num_env_steps_sampled_lifetime"

RLlibCallback = DefaultCallbacks = Callback
DefaultModelConfig = dict
Impala, ImpalaConfig = IMPALA, IMPALAConfig

if not TYPE_CHECKING:  # Type checkers should go on finding misspelt imports.

    def __getattr__(name: str) -> Any:
        # `from ... import` would replace an AttributeError's message with its own.
        if advice := advice_on("import", name):
            raise ConfigError(advice)
        raise AttributeError(f"module 'rondo.rllib' has no attribute {name!r}")


def MeanStdFilter(*, multi_agent: bool = False, **arguments: Any) -> connectors.MeanStdFilter:
    """RLlib's form of the connector. Each policy has its own, so `multi_agent` changes nothing."""
    return connectors.MeanStdFilter(**arguments)


def FlattenObservations(*, multi_agent: bool = False) -> connectors.FlattenObservations:
    """RLlib's form of the connector. Each policy has its own, so `multi_agent` changes nothing."""
    return connectors.FlattenObservations()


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
