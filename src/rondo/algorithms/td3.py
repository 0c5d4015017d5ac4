"""TD3 (Fujimoto et al. 2018, arXiv:1802.09477): DDPG with the lesser of two critics, noise on the
target's action, and an actor that moves less often than they do."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.learner import Assignment
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.twin_critics import (
    TwinCriticLearner,
    TwinCriticSettings,
    q_values,
    require_bounds,
)
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import NonNegative, Schedule, Size, setting, value_at
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.deterministic import DeterministicActor
from rondo.networks.passes import DensePass
from rondo.networks.q_critics import climbing


class TD3Settings(TwinCriticSettings):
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


class TD3Learner(TwinCriticLearner[TD3Settings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.target_actor = self.target_of(self.network)
        if self.kernels:
            self._target_pass = DensePass(self.target_actor, self.target_actor.policy_path)

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: TD3Settings
    ) -> DeterministicActor:
        if layout.num_choices:
            raise ConfigError(
                f"TD3 needs Box actions, not {layout.space}. For choices use SAC, DQN or PPO."
            )
        require_bounds("TD3", layout, settings)
        network = DeterministicActor(observations, layout, settings)
        network.exploration = value_at(settings.exploration_noise, 2**62)
        return network

    def follow_schedules(self, lifetime_steps: int) -> None:
        super().follow_schedules(lifetime_steps)
        # An untrained actor stays near 0, and the first data should cover the whole range.
        scheduled = value_at(self.settings.exploration_noise, lifetime_steps)
        self.policy.explore_at(scheduled if self.num_updates else 1.0)

    @torch.no_grad()
    def next_values(self, batch: Columns) -> Tensor:
        own, actions = self.settings, self.target_actor(batch["next_obs"]).tanh()
        noise = (own.target_noise * self.normal(actions)).clamp(
            -own.target_noise_clip, own.target_noise_clip
        )
        values: Tensor = self.target_critics(batch["next_obs"], (actions + noise).clamp(-1, 1))
        return values.amin(0)

    @property
    def is_actors_turn(self) -> bool:
        return (self.num_updates + 1) % self.settings.policy_delay == 0

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        loss, metrics = self.critic_loss(batch)
        if self.is_actors_turn:
            obs = batch["obs"]
            worth = climbing(self.network(obs).tanh(), lambda a: self.critics(obs, a)[0])
            loss, metrics["policy_loss"] = loss - worth, -worth
        return loss, metrics

    def fused_gradient(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        own, (rows, width) = self.settings, batch["actions"].shape
        noise = own.target_noise * self.generator.standard_normal((rows, width), np.float32)
        actions = np.tanh(self._target_pass(batch["next_obs"]))
        actions = (actions + noise.clip(-own.target_noise_clip, own.target_noise_clip)).clip(-1, 1)
        q = q_values(self.target_passes, np.hstack([batch["next_obs"], actions]))
        metrics, errors = self.fit_critics(batch, q.min(0))
        if self.is_actors_turn:
            actions, critic = np.tanh(self.actor_pass(batch["obs"])), self.critic_passes[0]
            metrics["policy_loss"] = -float(critic(np.hstack([batch["obs"], actions])).mean())
            slopes = critic.input_slopes(np.full((rows, 1), -1 / rows), width) * (1 - actions**2)
            self.actor_pass.backward(slopes, self.optimiser.gradient)
        return metrics["qf_loss"] + metrics.get("policy_loss", 0.0), metrics, errors

    def due_optimisers(self) -> list[Adam]:
        return [o for o in self.optimisers if o is not self.optimiser or self.is_actors_turn]

    def targets_are_due(self) -> bool:
        return super().targets_are_due() and self.num_updates % self.settings.policy_delay == 0


class TD3Config(AlgorithmConfig):
    algorithm = "TD3"
    settings_class = TD3Settings
    default_learner = TD3Learner
