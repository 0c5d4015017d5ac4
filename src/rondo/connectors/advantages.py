"""Advantages and value targets, as learner connectors."""

from typing import Any

import numpy as np

from rondo.config.fields import checked, number
from rondo.connectors.base import Connector, LearnerContext
from rondo.errors import ConfigError
from rondo.maths.returns import generalised_advantages, vtrace
from rondo.maths.trees import Array, Columns, concatenate


class GeneralAdvantageEstimation(Connector):
    """Adds `vf_preds`, `advantages` and `value_targets`, from one pass of the critic over the
    rows and the tail. With `standardize`, the advantages in `loss_mask` get mean 0 and deviation 1.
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

        observed = concatenate([{name: batch[name] for name in table.tail}, table.tail])
        if context.count_returns is not None:
            context.count_returns(batch)
        values = context.critic(observed)
        with np.errstate(over="ignore", invalid="ignore"):  # The loss reports what is not finite.
            targets, advantages = self.estimate(batch, context, values, gamma, lambda_)
            if standardize and len(counted := advantages[batch["loss_mask"]]):
                advantages = (advantages - counted.mean()) / max(counted.std(), 1e-8)
            return batch | {
                "vf_preds": values[: len(table)],
                "advantages": advantages.astype(np.float32),
                "value_targets": targets.astype(np.float32),
            }

    def estimate(
        self, batch: Columns, context: LearnerContext, values: Array, gamma: float, lambda_: float
    ) -> tuple[Array, Array]:
        """The value targets and the advantages."""
        successors = context.table.next
        advantages = generalised_advantages(batch["rewards"], values, successors, gamma, lambda_)
        return advantages + values[: len(successors)], advantages


class VTrace(GeneralAdvantageEstimation):
    """A learner connector that adds `vf_preds`, `advantages` and `value_targets`, corrected by
    V-trace for the lag of the policy that acted. IMPALA's advantages carry the capped importance
    ratio; APPO's do not, since its loss has the ratio already."""

    def estimate(
        self, batch: Columns, context: LearnerContext, values: Array, gamma: float, lambda_: float
    ) -> tuple[Array, Array]:
        assert context.log_probs is not None
        ratios = np.exp(context.log_probs(batch) - batch["action_logp"], dtype=np.float64)
        limit = getattr(context.settings, "vtrace_clip_rho_threshold", 1.0)
        successors = context.table.next
        targets, advantages = vtrace(
            batch["rewards"], values, successors, ratios, gamma, lambda_, limit
        )
        if (cap := getattr(context.settings, "vtrace_clip_pg_rho_threshold", None)) is not None:
            advantages *= np.minimum(ratios, cap)
        return targets, advantages
