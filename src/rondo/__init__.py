"""Rondo trains reinforcement-learning policies, for one agent or many.

Names load on first use, so that importing this package does not import torch.
"""

from typing import TYPE_CHECKING, Any

from rondo import registry
from rondo.callbacks import Callback
from rondo.errors import (
    CheckpointError,
    ConfigError,
    ConnectorError,
    EnvError,
    NumericalError,
    RondoError,
)
from rondo.registry import register_algorithm, register_env
from rondo.version import __version__ as __version__

if TYPE_CHECKING:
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
    from rondo.compat.rllib.algorithms import APPO, BC, DQN, IMPALA, MARWIL, PPO, SAC
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.diff import UNSET
    from rondo.config.policy_spec import PolicySpec
    from rondo.envs.compiled.env import CompiledEnv
    from rondo.envs.external.env import ExternalEnv
    from rondo.envs.padding import SpacePadding
    from rondo.experiments.estimating import estimate
    from rondo.experiments.tournaments import tournament
    from rondo.interop.importing import import_rllib
    from rondo.networks.module import Module
    from rondo.policy.policy import Policy
    from rondo.reporting.trackers import MLflowLogger, WandbLogger
    from rondo.sampling.opponents import OpponentDraw
    from rondo.training.algorithm import Algorithm
    from rondo.training.self_play import SelfPlay

__all__ = [
    "APPO",
    "BC",
    "DQN",
    "IMPALA",
    "MARWIL",
    "PPO",
    "SAC",
    "UNSET",
    "A2CConfig",
    "A3CConfig",
    "APPOConfig",
    "Algorithm",
    "AlgorithmConfig",
    "BCConfig",
    "CQLConfig",
    "Callback",
    "CheckpointError",
    "CompiledEnv",
    "ConfigError",
    "ConnectorError",
    "DQNConfig",
    "EnvError",
    "ExternalEnv",
    "IMPALAConfig",
    "IQLConfig",
    "MADDPGConfig",
    "MAPPOConfig",
    "MARWILConfig",
    "MLflowLogger",
    "Module",
    "NumericalError",
    "OpponentDraw",
    "PPOConfig",
    "Policy",
    "PolicySpec",
    "QMIXConfig",
    "RondoError",
    "SACConfig",
    "SelfPlay",
    "SpacePadding",
    "TD3Config",
    "TQCConfig",
    "WandbLogger",
    "estimate",
    "import_rllib",
    "register_algorithm",
    "register_env",
    "tournament",
]

_LAZY = {
    "UNSET": "rondo.config.diff:UNSET",
    "Algorithm": registry.TRAINER,
    "AlgorithmConfig": "rondo.config.builder:AlgorithmConfig",
    "CompiledEnv": "rondo.envs.compiled.env:CompiledEnv",
    "ExternalEnv": registry.EXTERNAL_ENV,
    "Module": "rondo.networks.module:Module",
    "Policy": "rondo.policy.policy:Policy",
    "OpponentDraw": "rondo.sampling.opponents:OpponentDraw",
    "SelfPlay": "rondo.training.self_play:SelfPlay",
    "MLflowLogger": "rondo.reporting.trackers:MLflowLogger",
    "WandbLogger": "rondo.reporting.trackers:WandbLogger",
    "PolicySpec": "rondo.config.policy_spec:PolicySpec",
    "SpacePadding": "rondo.envs.padding:SpacePadding",
    "estimate": "rondo.experiments.estimating:estimate",
    "tournament": "rondo.experiments.tournaments:tournament",
    "import_rllib": "rondo.interop.importing:import_rllib",
    **{name: f"rondo.compat.rllib.algorithms:{name}" for name in registry.RLLIBS_ALGORITHMS},
    **{f"{name}Config": path for name, path in registry.ALGORITHMS.items()},
}


def __getattr__(name: str) -> Any:
    if name in ("client", "tune"):
        return registry.import_module(f"rondo.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'rondo' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    return getattr(registry.import_module(module), attribute)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
