"""IMPALA (Espeholt et al. 2018, arXiv:1802.01561): A2C's loss on fragments that keep arriving
while it learns, with V-trace to correct for the updates that their runners had not yet seen."""

from rondo.algorithms.a2c import A2CLearner, A2CSettings
from rondo.config.fields import Positive, setting
from rondo.config.settings import Settings
from rondo.config.typed import IMPALABuilder
from rondo.connectors.advantages import VTrace
from rondo.connectors.base import Connector


class VTraceSettings(Settings):
    """The settings of an algorithm that corrects for lag with V-trace."""

    vtrace_clip_rho_threshold: Positive = setting(
        1.0, "training", "Cap on the importance ratio in the value targets."
    )


class IMPALASettings(A2CSettings, VTraceSettings):
    """The settings of IMPALA."""

    # At A2C's rate, the lag of two runners makes a solved CartPole collapse now and then.
    defaults = A2CSettings.defaults | {"train_batch_size": 512, "lr": 1e-3}

    vtrace_clip_pg_rho_threshold: Positive = setting(
        1.0, "training", "Cap on the importance ratio in the policy gradient."
    )


class IMPALALearner(A2CLearner[IMPALASettings]):
    """A2C's learner, on fragments that keep arriving."""

    asynchronous = True

    def advantage_connector(self) -> Connector:
        """V-trace."""
        return VTrace()


class IMPALAConfig(IMPALABuilder):
    """The config of IMPALA: an asynchronous actor-critic with V-trace."""

    algorithm = "IMPALA"
    settings_class = IMPALASettings
    default_learner = IMPALALearner
