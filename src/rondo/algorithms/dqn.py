"""Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
arXiv:1509.06461), dueling heads and n-step targets."""

from typing import Any, Literal

import torch
from torch import Tensor

from rondo.config.fields import Flag, Probabilities, setting, value_at
from rondo.config.typed import DQNBuilder
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.q_network import QNetwork


class DQNSettings(ReplayLearnerSettings):
    """The settings of DQN."""

    defaults = {
        "lr": 5e-4,
        "grad_clip": 10.0,
        "train_batch_size": 128,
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
    dueling: Flag = setting(
        True, "training", "Whether the built-in Q is a value plus advantages.", fixed=True
    )
    td_error_loss_fn: Literal["huber", "mse"] = setting(
        "mse", "training", "The loss of a TD error e: e^2 / 2, which huber makes linear past 1."
    )

    network_class = QNetwork

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse all but a Discrete space."""
        if not layout.is_one_choice:
            raise ConfigError(
                f"DQN needs a Discrete action space, not {layout.space}. PPO can drive any."
            )

    def build_network(self, observations: Space, layout: ActionLayout) -> QNetwork:
        """A Q-network. `dueling` shapes the built-in module alone."""
        return QNetwork(observations, layout, self, self.dueling)

    def exploration_at(self, env_steps: int) -> float:
        """Epsilon."""
        return value_at(self.epsilon, env_steps)


class DQNLearner(ReplayLearner[DQNSettings]):
    """The learner of DQN. `self.network(obs)` and `self.target(obs)` give Q-values."""

    fused_loss = "dqn"

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.target = self.target_of(self.network)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The Huber or squared TD error, toward the target network's value of the best action."""
        with torch.no_grad():
            next_q = self.target(batch["next_obs"])
            ranking = self.network(batch["next_obs"]) if self.settings.double_q else next_q
            best = ranking.masked_fill(~batch["next_action_mask"], -torch.inf).argmax(
                1, keepdim=True
            )
            targets = batch["rewards"] + batch["discounts"] * next_q.gather(1, best).squeeze(1)
        q = self.network(batch["obs"]).gather(1, batch["actions"].unsqueeze(1)).squeeze(1)
        errors = (q - targets) / self.reward_scale
        if self.settings.td_error_loss_fn == "huber":
            losses = torch.nn.functional.huber_loss(errors, torch.zeros_like(q), reduction="none")
        else:
            losses = 0.5 * errors.square()
        return (batch["weights"] * losses).mean(), {"qf_mean": q.mean(), "td_error": q - targets}

    def current_values(self) -> dict[str, Any]:
        """The base's, and epsilon."""
        return {**super().current_values(), "epsilon": self.policy.network.exploration}


class DQNConfig(DQNBuilder):
    """The config of deep Q-learning, for Discrete actions."""

    algorithm = "DQN"
    settings_class = DQNSettings
    default_learner = DQNLearner
