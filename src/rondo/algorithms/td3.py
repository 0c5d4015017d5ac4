"""TD3 (Fujimoto et al. 2018, arXiv:1802.09477): DDPG with the lesser of two critics, noise on the
target's action, and an actor that moves less often than they do."""

from typing import Any

import torch
from torch import Tensor

from rondo.algorithms.twin_critics import (
    TwinCriticLearner,
    TwinCriticSettings,
    require_bounds,
)
from rondo.config.fields import NonNegative, Schedule, Size, setting, value_at
from rondo.config.typed import TD3Builder
from rondo.errors import ConfigError
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.deterministic import DeterministicActor
from rondo.networks.q_critics import actor_objective


class TD3Settings(TwinCriticSettings):
    """The settings of TD3."""

    defaults = TwinCriticSettings.defaults | {"tau": 0.01}

    exploration_noise: Schedule = setting(
        0.1,
        "training",
        "Deviation of the noise on actions, which span -1 to 1; 1 until learning starts.",
    )
    policy_delay: Size = setting(
        2, "training", "Critic updates for each of the actor's and targets'."
    )
    target_noise: NonNegative = setting(
        0.2, "training", "Deviation of the noise on target actions."
    )
    target_noise_clip: NonNegative = setting(0.5, "training", "Bound on that noise.")

    network_class = DeterministicActor

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse all but bounded Box spaces."""
        if layout.num_choices:
            raise ConfigError(
                f"TD3 needs Box actions, not {layout.space}. For choices use SAC, DQN or PPO."
            )
        require_bounds("TD3", layout, self)

    def exploration_at(self, env_steps: int) -> float:
        """The deviation of the noise on actions."""
        return value_at(self.exploration_noise, env_steps)


class TD3Learner(TwinCriticLearner[TD3Settings]):
    """The learner of TD3. `self.network(obs)` gives the actions before tanh."""

    fused_loss = "td3"

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.target_actor = self.target_of(self.network)

    def follow_schedules(self, lifetime_steps: int) -> None:
        """An untrained actor stays near 0, so until the first update the noise covers the range."""
        super().follow_schedules(lifetime_steps)
        if not self.num_updates:
            self.policy.explore_at(1.0)

    @torch.no_grad()
    def next_values(self, batch: Columns) -> Tensor:
        """The lesser target critic's value of the target actor's action, with noise on it."""
        actions = self.target_actor(batch["next_obs"]).tanh()
        limit = self.settings.target_noise_clip
        noise = (self.settings.target_noise * self.normal(actions)).clamp(-limit, limit)
        values: Tensor = self.target_critics(batch["next_obs"], (actions + noise).clamp(-1, 1))
        return values.amin(0)

    @property
    def is_actors_turn(self) -> bool:
        """Whether the coming update moves the actor."""
        return (self.num_updates + 1) % self.settings.policy_delay == 0

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The critics' loss, and on its turn the actor's."""
        loss, metrics = self.critic_loss(batch)
        if self.is_actors_turn:
            obs = batch["obs"]
            objective = actor_objective(self.network(obs).tanh(), lambda a: self.critics(obs, a)[0])
            objective = objective / self.reward_scale
            loss, metrics["policy_loss"] = loss - objective, -objective
        return loss, metrics

    def learning_rate(self, group: str) -> float | None:
        """The actor has a rate only on its turn."""
        if group == "policy" and not self.is_actors_turn:
            return None
        return super().learning_rate(group)

    def targets_are_due(self) -> bool:
        """The targets wait for the actor's turn."""
        return super().targets_are_due() and self.num_updates % self.settings.policy_delay == 0


class TD3Config(TD3Builder):
    """The config of twin delayed DDPG, for Box actions."""

    algorithm = "TD3"
    settings_class = TD3Settings
    default_learner = TD3Learner
