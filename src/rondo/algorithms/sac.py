"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018, arXiv:1812.05905). For choices
its expectations are exact sums (Christodoulou 2019, arXiv:1910.07207)."""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import PlainValidator
from torch import Tensor, nn

from rondo.algorithms.twin_critics import (
    TwinCriticLearner,
    TwinCriticSettings,
    require_bounds,
)
from rondo.config.fields import Positive, Schedule, number, setting
from rondo.config.typed import SACBuilder
from rondo.errors import ConfigError
from rondo.learning.devices import CPU
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.q_critics import actor_objective
from rondo.networks.squashed import SquashedActor, squashed_sample


class SACSettings(TwinCriticSettings):
    """The settings of SAC."""

    defaults = TwinCriticSettings.defaults | {
        "model_config": TwinCriticSettings.defaults["model_config"] | {"free_log_std": False}
    }

    initial_alpha: Positive = setting(0.2, "training", "The temperature before it is tuned.")
    alpha_lr: Schedule | None = setting(None, "training", "The temperature's rate; null for lr.")
    target_entropy: Annotated[
        float | Literal["auto"], PlainValidator(lambda v: v if v == "auto" else number(v))
    ] = setting(
        "auto",
        "training",
        "The entropy that the temperature is tuned for; auto is -1 for each Box value, or half "
        "of a uniform choice's.",
    )

    network_class = SquashedActor

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse unbounded Boxes, and Boxes together with choices."""
        if layout.num_choices and layout.num_values:
            raise ConfigError(
                f"SAC needs Box actions or choices, not both as in {layout.space}. PPO can drive "
                "any."
            )
        require_bounds("SAC", layout, self)

    def check(self) -> None:
        """Refuse a deviation that is a parameter, or that is set."""
        super().check()
        if self.network.free_log_std or self.network.initial_std != 1:
            raise ConfigError(
                "SAC's deviation depends on the state: unset model_config.free_log_std and "
                "model_config.initial_std."
            )


class Temperature(nn.Module):
    """The log of the factor by which `initial_alpha` has been tuned."""

    decays = False  # `weight_decay` leaves it alone.

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))


class SACLearner(TwinCriticLearner[SACSettings]):
    """The learner of SAC. `self.network(obs, mask)` gives the distribution before tanh."""

    fused_loss: ClassVar[str | None] = "sac"

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.temperature = Temperature()

    @property
    def alpha(self) -> Any:
        """The temperature: a float, or on a GPU a tensor with no gradient."""
        log_scale = self.temperature.log_scale
        scale = math.exp(log_scale.item()) if self.device == CPU else log_scale.detach().exp()
        return self.settings.initial_alpha * scale

    def soft_value(self, critics: nn.Module, obs: Tree, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The soft value of each row, E[min Q - alpha log pi]. Gradients reach the actor alone.

        Args:
            critics: `self.critics` or `self.target_critics`.
            obs: a batch of observations.
            mask: their legal actions.

        Returns:
            The values and the entropies. Where a Box needs a gradient, every row has the mean Q.
        """
        alpha = self.alpha * self.reward_scale
        if choices := self.network.layout.num_choices:
            log_probs = torch.cat(self.network(obs, mask).log_probs, 1)
            with torch.no_grad():
                q = critics(obs)
            entropy = -(log_probs.exp() * log_probs).sum(1)
            if choices == 1:
                return (log_probs.exp() * q.amin(0)).sum(1) + alpha * entropy, entropy
            # Only the mean over the choices is learnt, so two critics' options cannot be compared.
            return (log_probs.exp() * q).sum(2).amin(0) / choices + alpha * entropy, entropy
        gaussian = self.network(obs)
        actions, logp = squashed_sample(gaussian.mean, gaussian.log_std, self.normal(gaussian.mean))
        if actions.requires_grad:
            q = actor_objective(actions, lambda probe: self.combine(critics(obs, probe)))
        else:
            q = self.combine(critics(obs, actions))
        return q - alpha * logp, -logp

    def combine(self, q: Tensor) -> Tensor:
        """One value for each row, from the critics' values of Box actions: the least."""
        return q.amin(0)

    @torch.no_grad()
    def next_values(self, batch: Columns) -> Tensor:
        """The target critics' soft value of each `next_obs`."""
        return self.soft_value(self.target_critics, batch["next_obs"], batch["next_action_mask"])[0]

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The sum of the critic, actor and temperature losses. Each trains only its own part."""
        critic_loss, metrics = self.critic_loss(batch)
        value, entropy = self.soft_value(self.critics, batch["obs"], batch["action_mask"])
        value = value / self.reward_scale
        surplus = (entropy.detach() - self._target_entropy(batch["action_mask"])).mean()
        alpha_loss = self.temperature.log_scale * surplus
        metrics |= {
            "policy_loss": -value.mean(),
            "alpha_loss": alpha_loss,
            "entropy": entropy.mean(),
        }
        return critic_loss - value.mean() + alpha_loss, metrics

    def _target_entropy(self, mask: Tensor) -> Tensor | float:
        if self.settings.target_entropy != "auto":
            return self.settings.target_entropy
        layout = self.network.layout
        if not layout.num_choices:
            return -int(layout.num_values)
        legal = [part.sum(1) for part in torch.split(mask, layout.choice_sizes.tolist(), 1)]
        return 0.5 * torch.stack(legal).log().sum(0)

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The actor, the critics and the temperature."""
        return {**super().parameter_groups(), "temperature": self.temperature}

    def learning_rate(self, group: str) -> float | None:
        """The base's, and `alpha_lr` for the temperature."""
        if group == "temperature":
            return self.rate(self.settings.alpha_lr)
        return super().learning_rate(group)

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and the temperature."""
        return super().current_values() | {"alpha_value": self.alpha}


class SACConfig(SACBuilder):
    """The config of soft actor-critic, for Box actions or choices."""

    algorithm = "SAC"
    settings_class = SACSettings
    default_learner = SACLearner
