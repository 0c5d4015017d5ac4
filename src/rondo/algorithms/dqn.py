"""Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
arXiv:1509.06461), dueling heads and n-step targets."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.learner import Assignment
from rondo.algorithms.off_policy import ReplayLearnerSettings
from rondo.algorithms.transitions import TransitionLearner
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import Flag, Probabilities, setting, value_at
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.kernels.dense import workspace
from rondo.kernels.dqn import dqn_gradient
from rondo.maths.trees import Array, Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import layer_table
from rondo.networks.q_network import QNetwork


class DQNSettings(ReplayLearnerSettings):
    defaults = {
        "lr": 5e-4,
        "grad_clip": 10.0,
        "train_batch_size": 64,
        "n_step": 3,
        "target_network_update_freq": 500,
        "tau": 1.0,
        "min_sample_timesteps_per_iteration": 1000,
        "model_config": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"},
    }

    epsilon: Probabilities = setting(
        [[0, 1.0], [10_000, 0.05]], "training", "The chance of a random move, or a schedule of it."
    )
    double_q: Flag = setting(True, "training", "Whether the online network picks the next action.")
    dueling: Flag = setting(True, "training", "Whether Q is a value plus advantages.", fixed=True)
    td_error_loss_fn: Literal["huber", "mse"] = setting(
        "huber", "training", "The loss of a TD error e: e^2 / 2, which huber makes linear past 1."
    )


class DQNLearner(TransitionLearner[DQNSettings]):
    network: QNetwork

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.target = self.target_of(self.network)
        if self.kernels:
            paths = [self.network.policy_path]
            if self.network.value_head is not None:
                paths.append((self.network.encoder, self.network.value_head))
            self._layers, (self._head, *_) = layer_table(self.network, *paths)

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: DQNSettings
    ) -> QNetwork:
        if not layout.is_one_choice:
            raise ConfigError(
                f"DQN needs a Discrete action space, not {layout.space}. PPO can drive any."
            )
        network = QNetwork(observations, layout, settings, settings.dueling)
        network.exploration = value_at(settings.epsilon, 2**62)  # If frozen, as if long trained.
        return network

    def follow_schedules(self, lifetime_steps: int) -> None:
        super().follow_schedules(lifetime_steps)
        self.policy.explore_at(value_at(self.settings.epsilon, lifetime_steps))

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        with torch.no_grad():
            next_q = self.target(batch["next_obs"])
            ranking = self.network(batch["next_obs"]) if self.settings.double_q else next_q
            best = ranking.masked_fill(~batch["next_action_mask"], -torch.inf).argmax(
                1, keepdim=True
            )
            targets = batch["rewards"] + batch["discounts"] * next_q.gather(1, best).squeeze(1)
        q = self.network(batch["obs"]).gather(1, batch["actions"].unsqueeze(1)).squeeze(1)
        if self.settings.td_error_loss_fn == "huber":
            losses = torch.nn.functional.huber_loss(q, targets, reduction="none")
        else:
            losses = 0.5 * (q - targets).square()
        return (batch["weights"] * losses).mean(), {"qf_mean": q.mean(), "td_error": q - targets}

    def gradient_of(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        if not self.kernels:
            return super().gradient_of(batch)
        loss, mean_q, mean_error, errors = dqn_gradient(
            self.network.weights,
            self.target.weights,
            self.optimiser.gradient,
            self._layers,
            self._head,
            workspace(self._layers, len(batch["actions"])),
            self.settings.double_q,
            self.settings.td_error_loss_fn == "huber",
            np.ascontiguousarray(batch["obs"], np.float32),
            np.ascontiguousarray(batch["next_obs"], np.float32),
            batch["next_action_mask"],
            batch["actions"],
            batch["rewards"],
            batch["discounts"],
            batch["weights"],
        )
        return loss, {"qf_mean": mean_q, "td_error_mean": mean_error}, errors

    @classmethod
    def has_fused_loss(cls) -> bool:
        return cls.loss is DQNLearner.loss

    def in_force(self) -> dict[str, Any]:
        return {**super().in_force(), "epsilon": self.network.exploration}


class DQNConfig(AlgorithmConfig):
    algorithm = "DQN"
    settings_class = DQNSettings
    default_learner = DQNLearner
