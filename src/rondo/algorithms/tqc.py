"""Truncated quantile critics (Kuznetsov et al. 2020, arXiv:2005.04269): SAC whose critics learn
quantiles of the return, and whose targets leave out the highest of them."""

from typing import Any

import torch
from torch import Tensor

from rondo.algorithms.distributional import quantile_loss
from rondo.algorithms.sac import SACLearner, SACSettings
from rondo.algorithms.twin_critics import require_bounds
from rondo.config.fields import Count, Size, setting
from rondo.config.typed import TQCBuilder
from rondo.errors import ConfigError
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.squashed import squashed_sample


class TQCSettings(SACSettings):
    """The settings of TQC."""

    n_critics: Size = setting(2, "training", "The number of critics.", fixed=True)
    n_quantiles: Size = setting(
        25, "training", "The quantiles that each critic learns.", fixed=True
    )
    top_quantiles_to_drop_per_net: Count = setting(
        2, "training", "Times n_critics, how many of the highest quantiles a target leaves out."
    )

    @property
    def critic_shape(self) -> tuple[int, int | None]:
        """The number of critics, and of each one's quantiles."""
        return self.n_critics, self.n_quantiles

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse all but bounded Box spaces."""
        if layout.num_choices:
            raise ConfigError(
                f"TQC needs Box actions, not {layout.space}. For choices use SAC, or DQN with "
                "num_atoms."
            )
        require_bounds("TQC", layout, self)

    def check(self) -> None:
        """Refuse to drop every quantile, and `twin_q=False`."""
        super().check()
        if not self.twin_q:
            raise ConfigError("TQC does not read twin_q. For one critic, set n_critics=1.")
        if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ConfigError(
                f"top_quantiles_to_drop_per_net ({self.top_quantiles_to_drop_per_net}) must be "
                f"below n_quantiles ({self.n_quantiles})."
            )


class TQCLearner(SACLearner):
    """The learner of TQC. `self.critics(obs, actions)` gives (critics, rows, quantiles)."""

    fused_loss = None
    settings: TQCSettings

    def combine(self, q: Tensor) -> Tensor:
        """The mean of all quantiles, which the actor maximises."""
        return q.mean((0, 2))

    @torch.no_grad()
    def next_values(self, batch: Columns) -> Tensor:
        """For each `next_obs`, the soft values of the target critics' lowest quantiles, pooled."""
        gaussian, settings = self.network(batch["next_obs"]), self.settings
        actions, logp = squashed_sample(gaussian.mean, gaussian.log_std, self.normal(gaussian.mean))
        pooled = self.target_critics(batch["next_obs"], actions).transpose(0, 1).flatten(1)
        kept = settings.n_critics * (settings.n_quantiles - settings.top_quantiles_to_drop_per_net)
        bonus = -self.alpha * self.reward_scale * logp[:, None]
        values: Tensor = pooled.sort(1).values[:, :kept] + bonus
        return values

    def critic_loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The sum of the critics' quantile losses, with the base's metrics."""
        targets = batch["rewards"][:, None] + batch["discounts"][:, None] * self.next_values(batch)
        q, scale = self.critics(batch["obs"], batch["actions"].clamp(-1, 1)), self.reward_scale
        loss = (batch["weights"] * quantile_loss(q / scale, targets / scale)).mean(1).sum()
        errors = (q.detach().mean(2) - targets.mean(1)).abs().mean(0)
        return loss, {"qf_loss": loss, "qf_mean": q.mean(), "td_error": errors}


class TQCConfig(TQCBuilder):
    """The config of truncated quantile critics, for Box actions."""

    algorithm = "TQC"
    settings_class = TQCSettings
    default_learner = TQCLearner
