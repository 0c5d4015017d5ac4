"""Asynchronous PPO: IMPALA's sampling and V-trace, with PPO's loss. The ratio is taken against the
policy that acted, so the clip also bounds the effect of the lag, and no target network is kept."""

from rondo.algorithms.impala import VTraceSettings
from rondo.algorithms.ppo import PPOLearner, PPOSettings
from rondo.config.typed import APPOBuilder
from rondo.connectors.advantages import VTrace
from rondo.connectors.base import Connector


class APPOSettings(PPOSettings, VTraceSettings):
    """The settings of APPO."""

    defaults = {
        "lr": 1e-3,
        "grad_clip": 0.5,
        "num_envs_per_env_runner": 16,
        "train_batch_size": 1024,
        "num_epochs": 2,
        "clip_param": 0.3,
        "use_kl_loss": False,
        "min_sample_timesteps_per_iteration": 2048,
    }


class APPOLearner(PPOLearner):
    """PPO's learner, on fragments that keep arriving."""

    asynchronous = True

    def advantage_connector(self) -> Connector:
        """V-trace."""
        return VTrace()


class APPOConfig(APPOBuilder):
    """The config of asynchronous PPO, with V-trace."""

    algorithm = "APPO"
    settings_class = APPOSettings
    default_learner = APPOLearner
