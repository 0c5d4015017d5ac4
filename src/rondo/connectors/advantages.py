"""Generalised advantage estimation, as a learner connector."""

import numpy as np

from rondo.connectors.base import Connector, LearnerContext
from rondo.maths.returns import generalised_advantages
from rondo.maths.trees import Columns, concatenate


class GeneralAdvantageEstimation(Connector):
    """Adds `vf_preds`, `advantages` and `value_targets`, from one pass of the critic over the
    rows and the tail. With `standardize`, the batch's advantages get mean 0 and deviation 1."""

    def __init__(self, gamma: float = 0.99, lambda_: float = 1.0, standardize: bool = True) -> None:
        self.gamma, self.lambda_, self.standardize = gamma, lambda_, standardize

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        table = context.table
        observed = concatenate([{name: batch[name] for name in table.tail}, table.tail])
        values = context.critic(observed)
        advantages = generalised_advantages(
            batch["rewards"], values, table.next, self.gamma, self.lambda_
        )
        values = values[: len(table)]
        with np.errstate(over="ignore", invalid="ignore"):  # The loss reports what is not finite.
            targets = (advantages + values).astype(np.float32)
            if self.standardize:
                advantages = (advantages - advantages.mean()) / max(advantages.std(), 1e-8)
            advantages = advantages.astype(np.float32)
        return {**batch, "vf_preds": values, "advantages": advantages, "value_targets": targets}
