"""MARWIL (Wang et al. 2018, "Exponentially Weighted Imitation Learning for Batched Historical
Data"): cloning in which an action counts for exp(beta * its advantage)."""

import math
from typing import Any

from torch import Tensor

from rondo.algorithms.bc import BCLearner, BCSettings
from rondo.config.fields import NonNegative, setting
from rondo.config.typed import MARWILBuilder
from rondo.connectors.advantages import GeneralAdvantageEstimation
from rondo.connectors.base import Connector
from rondo.learning.on_policy import AdvantageSettings
from rondo.maths.trees import Columns
from rondo.networks.recurrent import unpad

_MAX_WEIGHT = 20.0  # So that one lucky row cannot take over a minibatch.


class MARWILSettings(BCSettings, AdvantageSettings):
    """The settings of MARWIL."""

    defaults = BCSettings.defaults | {"num_epochs": 2, "lambda_": 0.8}

    needs_rewards = True

    beta: NonNegative = setting(2.0, "training", "How much advantages count; 0 is plain cloning.")
    vf_coeff: NonNegative = setting(1.0, "training", "Weight of the critic's loss.")


class MARWILLearner(BCLearner[MARWILSettings]):
    """The learner of MARWIL.

    The paper scales advantages by a running norm; here GAE standardises each batch's."""

    def advantage_connector(self) -> Connector:
        """Generalised advantage estimation."""
        return GeneralAdvantageEstimation()

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The weighted negative log-likelihood, plus the critic's squared error."""
        distribution, values = self.forward(batch)
        batch = unpad(batch, ("actions", "advantages", "value_targets"))
        weights = (self.settings.beta * batch["advantages"]).clamp(max=math.log(_MAX_WEIGHT)).exp()
        policy_loss = -(weights * distribution.log_prob(batch["actions"])).mean()
        vf_loss = (values - batch["value_targets"]).square().mean()
        loss = policy_loss + self.settings.vf_coeff * vf_loss
        return loss, {"policy_loss": policy_loss, "vf_loss": vf_loss}


class MARWILConfig(MARWILBuilder):
    """The config of cloning from a dataset, weighted by advantages."""

    algorithm = "MARWIL"
    settings_class = MARWILSettings
    default_learner = MARWILLearner
