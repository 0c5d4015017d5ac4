"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018, arXiv:1812.05905). For Discrete
actions its expectations are exact sums (Christodoulou 2019, arXiv:1910.07207)."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import PlainValidator
from torch import Tensor, nn

from rondo.algorithms.learner import Assignment
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.twin_critics import (
    TwinCriticLearner,
    TwinCriticSettings,
    q_values,
    require_bounds,
)
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import Positive, Schedule, number, setting
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.kernels.acting import LOG_STD_LIMIT
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import FlatModule
from rondo.networks.q_critics import climbing
from rondo.networks.squashed import SquashedActor, squashed_arrays, squashed_sample


class SACSettings(TwinCriticSettings):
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

    def check(self) -> None:
        super().check()
        if self.network.free_log_std:
            raise ConfigError(
                "SAC's deviation depends on the state: unset model_config.free_log_std."
            )


class Temperature(FlatModule):
    """The log of the factor by which `initial_alpha` has been tuned."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))


class SACLearner(TwinCriticLearner[SACSettings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.temperature = Temperature().flatten()
        self.optimisers.append(Adam(self.temperature, self.policy_id, self.kernels))

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: SACSettings
    ) -> SquashedActor:
        if layout.num_choices and not layout.is_one_choice:
            raise ConfigError(
                f"SAC needs Box or Discrete actions, not {layout.space}. PPO can drive any."
            )
        require_bounds("SAC", layout, settings)
        return SquashedActor(observations, layout, settings)

    @property
    def alpha(self) -> float:
        return self.settings.initial_alpha * math.exp(self.temperature.flat.item())

    def soft_value(self, critics: nn.Module, obs: Tree, mask: Tensor) -> tuple[Tensor, Tensor]:
        """E[min Q - alpha log pi] and the entropy, by row. Gradients reach the actor alone;
        where one is needed for a Box, every row holds the mean of Q."""
        if self.network.layout.is_one_choice:
            (log_probs,) = self.network(obs, mask).log_probs
            with torch.no_grad():
                q = critics(obs).amin(0)
            entropy = -(log_probs.exp() * log_probs).sum(1)
            return (log_probs.exp() * q).sum(1) + self.alpha * entropy, entropy
        gaussian = self.network(obs)
        actions, logp = squashed_sample(gaussian.mean, gaussian.log_std, self.normal(gaussian.mean))
        if actions.requires_grad:
            q = climbing(actions, lambda probe: critics(obs, probe).amin(0))
        else:
            q = critics(obs, actions).amin(0)
        return q - self.alpha * logp, -logp

    @torch.no_grad()
    def next_values(self, batch: Columns) -> Tensor:
        return self.soft_value(self.target_critics, batch["next_obs"], batch["next_action_mask"])[0]

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The critics', the actor's and the temperature's losses, each of which moves its own."""
        critic_loss, metrics = self.critic_loss(batch)
        value, entropy = self.soft_value(self.critics, batch["obs"], batch["action_mask"])
        surplus = (entropy.detach() - self._target_entropy(batch["action_mask"])).mean()
        alpha_loss = self.temperature.log_scale * surplus
        metrics |= {
            "policy_loss": -value.mean(),
            "alpha_loss": alpha_loss,
            "entropy": entropy.mean(),
        }
        return critic_loss - value.mean() + alpha_loss, metrics

    def fused_gradient(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        alpha, (rows, width) = self.alpha, batch["actions"].shape
        noises = self.generator.standard_normal((2, rows, width), np.float32)
        actions, logp = squashed_arrays(self.actor_pass(batch["next_obs"]), noises[0])
        q = q_values(self.target_passes, np.hstack([batch["next_obs"], actions]))
        metrics, errors = self.fit_critics(batch, q.min(0) - alpha * logp)

        outputs = self.actor_pass(batch["obs"])
        actions, logp = squashed_arrays(outputs, noises[1])
        q = q_values(self.critic_passes, np.hstack([batch["obs"], actions]))
        lesser = q.argmin(0)[:, None]
        climb = sum(c.input_slopes(lesser == i, width) for i, c in enumerate(self.critic_passes))
        # With a = tanh(u) and u = mean + std * noise: da/du = 1 - a^2, and dlogp/du = 2a.
        by_mean, log_std = 2 * alpha * actions - climb * (1 - actions**2), outputs[:, width:]
        by_log_std = (
            by_mean * np.exp(log_std.clip(-LOG_STD_LIMIT, LOG_STD_LIMIT)) * noises[1] - alpha
        )
        slopes = np.hstack([by_mean, by_log_std * (abs(log_std) <= LOG_STD_LIMIT)])
        self.actor_pass.backward(slopes / rows, self.optimiser.gradient)

        entropy, wanted = -float(logp.mean()), self.settings.target_entropy
        surplus = self.optimisers[-1].gradient[0] = entropy - (
            -width if wanted == "auto" else wanted
        )
        metrics |= {
            "policy_loss": -float(q.min(0).mean()) - alpha * entropy,
            "alpha_loss": float(self.temperature.weights[0]) * surplus,
            "entropy": entropy,
        }
        return metrics["qf_loss"] + metrics["policy_loss"] + metrics["alpha_loss"], metrics, errors

    def _target_entropy(self, mask: Tensor) -> Tensor | float:
        if self.settings.target_entropy != "auto":
            return self.settings.target_entropy
        return 0.5 * mask.sum(1).log() if mask.shape[1] else -self.network.layout.num_values

    def lr_of(self, optimiser: Adam) -> float:
        is_temperature = optimiser.module is self.temperature
        return self.rate(self.settings.alpha_lr) if is_temperature else super().lr_of(optimiser)

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | {"alpha_value": self.alpha}

    def get_state(self) -> State:
        return {**super().get_state(), "temperature": self.temperature.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.temperature.set_state(state["temperature"])


class SACConfig(AlgorithmConfig):
    algorithm = "SAC"
    settings_class = SACSettings
    default_learner = SACLearner
