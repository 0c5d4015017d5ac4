"""`PPO`, `DQN` and the rest: RLlib's names for an `Algorithm` of one kind."""

from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn

from rondo import registry
from rondo.config.builder import AlgorithmConfig
from rondo.errors import ConfigError
from rondo.foreign_names import advice_on, advice_on_idiom
from rondo.training.algorithm import Algorithm


class _NoTrainable(type):
    @property
    def _name(cls) -> NoReturn:
        """The first thing that Ray Tune asks of a class that it is given."""
        raise ConfigError(
            f"rondo.{cls.__name__} is not a Ray Tune trainable. {advice_on_idiom('tuner')}"
        )


class NamedAlgorithm(Algorithm, metaclass=_NoTrainable):
    """An `Algorithm` of one `kind`, made as in RLlib: from a config or a dict, and an env."""

    kind: ClassVar[str]

    def __init__(
        self,
        config: AlgorithmConfig | Mapping[str, Any] | None = None,
        env: Any = None,
        logger_creator: object = None,
    ) -> None:
        if logger_creator is not None:
            raise ConfigError(advice_on("setting", "logger_creator"))
        if not isinstance(config, AlgorithmConfig):
            config = self.get_default_config().update_from_dict(config or {})
        if config.algorithm != self.kind:
            raise ConfigError(
                f"{self.kind} was given a config or a checkpoint of {config.algorithm}. "
                "config.build() and Algorithm.from_checkpoint take any algorithm's."
            )
        super().__init__(config if env is None else config.copy().environment(env))

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        """A new config of this algorithm, with its defaults."""
        config: AlgorithmConfig = registry.algorithm_config_class(cls.kind)()
        return config


class APPO(NamedAlgorithm):
    """Asynchronous PPO, built from an `APPOConfig`."""

    kind = "APPO"


class BC(NamedAlgorithm):
    """Behaviour cloning, built from a `BCConfig`."""

    kind = "BC"


class DQN(NamedAlgorithm):
    """Deep Q-learning, built from a `DQNConfig`."""

    kind = "DQN"


class IMPALA(NamedAlgorithm):
    """An asynchronous actor-critic with V-trace, built from an `IMPALAConfig`."""

    kind = "IMPALA"


class MARWIL(NamedAlgorithm):
    """Advantage-weighted imitation learning, built from a `MARWILConfig`."""

    kind = "MARWIL"


class PPO(NamedAlgorithm):
    """Proximal policy optimisation, built from a `PPOConfig`."""

    kind = "PPO"


class SAC(NamedAlgorithm):
    """Soft actor-critic, built from a `SACConfig`."""

    kind = "SAC"


class A2C(NamedAlgorithm):
    """Synchronous advantage actor-critic, built from an `A2CConfig`."""

    kind = "A2C"


class A3C(NamedAlgorithm):
    """Asynchronous advantage actor-critic, built from an `A3CConfig`."""

    kind = "A3C"


class CQL(NamedAlgorithm):
    """Conservative Q-learning, built from a `CQLConfig`."""

    kind = "CQL"


class IQL(NamedAlgorithm):
    """Implicit Q-learning, built from an `IQLConfig`."""

    kind = "IQL"


class MADDPG(NamedAlgorithm):
    """DDPG for several agents with central critics, built from a `MADDPGConfig`."""

    kind = "MADDPG"


class MAPPO(NamedAlgorithm):
    """PPO with a central critic, built from a `MAPPOConfig`."""

    kind = "MAPPO"


class QMIX(NamedAlgorithm):
    """Q-learning with a mixer of a team's values, built from a `QMIXConfig`."""

    kind = "QMIX"


class TD3(NamedAlgorithm):
    """Twin delayed DDPG, built from a `TD3Config`."""

    kind = "TD3"


class TQC(NamedAlgorithm):
    """Truncated quantile critics, built from a `TQCConfig`."""

    kind = "TQC"
