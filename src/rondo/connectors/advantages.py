"""Generalised advantage estimation, as a learner connector."""

from typing import Any

import numpy as np

from rondo.config.fields import checked, number
from rondo.connectors.base import Connector, LearnerContext
from rondo.errors import ConfigError
from rondo.maths.returns import generalised_advantages
from rondo.maths.trees import Columns, concatenate


class GeneralAdvantageEstimation(Connector):
    """Adds `vf_preds`, `advantages` and `value_targets`, from one pass of the critic over the
    rows and the tail. With `standardize`, the advantages that count get mean 0 and deviation 1.
    Arguments left out follow the settings."""

    places = ("learner",)

    def __init__(
        self,
        gamma: float | None = None,
        lambda_: float | None = None,
        standardize: bool | None = None,
    ) -> None:
        for name, value in ("gamma", gamma), ("lambda_", lambda_):
            if value is not None and checked(name, value, number, least=0) > 1:
                raise ConfigError(f"{name} cannot be {value}: it must not be above 1.")
        self.gamma, self.lambda_, self.standardize = gamma, lambda_, standardize

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        if context.critic is None:
            raise ConfigError(f"{self.name} needs an on-policy algorithm's value function.")
        table = context.table
        settings: Any = context.settings
        gamma = settings.gamma if self.gamma is None else self.gamma
        lambda_ = settings.lambda_ if self.lambda_ is None else self.lambda_
        standardize = (
            settings.standardize_advantages if self.standardize is None else self.standardize
        )

        values = context.critic(
            concatenate([{name: batch[name] for name in table.tail}, table.tail])
        )
        advantages = generalised_advantages(batch["rewards"], values, table.next, gamma, lambda_)
        values, counted = values[: len(table)], advantages[batch["loss_mask"]]
        with np.errstate(over="ignore", invalid="ignore"):  # The loss reports what is not finite.
            targets = (advantages + values).astype(np.float32)
            if standardize and len(counted):
                advantages = (advantages - counted.mean()) / max(counted.std(), 1e-8)
            advantages = advantages.astype(np.float32)
        return {**batch, "vf_preds": values, "advantages": advantages, "value_targets": targets}
