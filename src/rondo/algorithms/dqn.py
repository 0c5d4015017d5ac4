"""Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
arXiv:1509.06461), dueling heads and n-step targets. Atoms, noisy layers and prioritized replay
make it Rainbow (Hessel et al. 2018, arXiv:1710.02298).

With several choices, an action's value is the mean of its options' values (Seyde et al. 2023,
arXiv:2210.12566). So the best action is the best option of each choice.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from rondo.algorithms.distributional import project
from rondo.config.fields import Flag, Number, Positive, Probabilities, Size, setting, value_at
from rondo.config.typed import DQNBuilder
from rondo.envs.spaces import Space
from rondo.errors import ConfigError, logger
from rondo.learning.learner import Errors
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.noisy import drawing_noise
from rondo.networks.q_network import QNetwork, RainbowNetwork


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
        [[0, 1.0], [10_000, 0.05]],
        "training",
        "The chance of a random move, or a schedule of it. With noisy, the default is 0.",
    )
    double_q: Flag = setting(True, "training", "Whether the online network picks the next action.")
    dueling: Flag = setting(
        True, "training", "Whether the built-in Q is a value plus advantages.", fixed=True
    )
    td_error_loss_fn: Literal["huber", "mse"] = setting(
        "mse", "training", "The loss of a TD error e: e^2 / 2, which huber makes linear past 1."
    )
    num_atoms: Size = setting(
        1, "training", "Above 1, Q is a distribution over so many returns.", fixed=True
    )
    v_min: Number = setting(
        -10.0,
        "training",
        "The lowest of those returns: discounted, after any connectors.",
        fixed=True,
    )
    v_max: Number = setting(10.0, "training", "The highest of those returns.", fixed=True)
    noisy: Flag = setting(
        False, "training", "Whether it explores by learnt noise in its linear layers.", fixed=True
    )
    sigma0: Positive = setting(0.5, "training", "The first size of that noise.", fixed=True)

    network_class = QNetwork

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Noisy layers take the place of epsilon."""
        return ({"epsilon": 0.0} if given.get("noisy") else {}) | super().with_defaults(given)

    def check(self) -> None:
        """Refuse an empty support, and warn of settings that have no effect."""
        super().check()
        if self.v_min >= self.v_max:
            raise ConfigError(f"v_min ({self.v_min:g}) must be below v_max ({self.v_max:g}).")
        if self.noisy and self.shared_modules:
            raise ConfigError(
                "noisy=True would add noise to shared_modules, for all the policies that use them. "
                "Explore by epsilon."
            )
        has_atoms = self.num_atoms > 1
        for names, applies, condition in (
            (("v_min", "v_max"), has_atoms, "num_atoms above 1"),
            (("td_error_loss_fn",), not has_atoms, "num_atoms=1"),
            (("sigma0",), self.noisy, "noisy=True"),
        ):
            for name in names:
                if not applies and getattr(self, name) != DQNSettings.model_fields[name].default:
                    logger.warning("%s has an effect only with %s.", name, condition)

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse Box values."""
        if layout.num_values:
            raise ConfigError(
                f"DQN needs Discrete or MultiDiscrete actions, not {layout.space}. SAC drives "
                "Boxes, and PPO any space."
            )

    def build_network(self, observations: Space, layout: ActionLayout) -> QNetwork:
        """A Q-network. `dueling` shapes the built-in module alone."""
        arguments = observations, layout, self, self.dueling
        if self.num_atoms == 1 and not self.noisy:
            return QNetwork(*arguments)
        support = torch.linspace(self.v_min, self.v_max, self.num_atoms)
        sigma0 = self.sigma0 if self.noisy else None
        return RainbowNetwork(*arguments, support if self.num_atoms > 1 else None, sigma0)

    def exploration_at(self, env_steps: int) -> float:
        """Epsilon."""
        return value_at(self.epsilon, env_steps)


class DQNLearner(ReplayLearner[DQNSettings]):
    """The learner of DQN. `self.network(obs)` and `self.target(obs)` give Q-values."""

    fused_loss = "dqn"

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.target = self.target_of(self.network)
        if self.settings.epsilon == 0 and not self.settings.noisy:
            logger.warning(
                "Policy %r never explores: its epsilon is 0. Raise that, or set noisy=True.",
                self.policy_id,
            )

    def update(self, batch: Columns) -> Errors:
        """One gradient step, in which any noisy layers draw their noise."""
        if not self.settings.noisy:
            return super().update(batch)
        with drawing_noise(self.generator):
            return super().update(batch)

    def _best_next(self, batch: Columns, next_q: Tensor) -> Tensor:
        ranking = self.network(batch["next_obs"]) if self.settings.double_q else next_q
        best: Tensor = self.network.layout.best_options(ranking, batch["next_action_mask"])
        return best

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The Huber or squared TD error, toward the target network's value of the best action."""
        if self.settings.num_atoms > 1:
            return self.categorical_loss(batch)
        taken = self.network.layout.options(batch["actions"])
        q = self.network(batch["obs"]).gather(1, taken).mean(1)
        with torch.no_grad():
            next_q = self.target(batch["next_obs"])
            next_values = next_q.gather(1, self._best_next(batch, next_q)).mean(1)
            targets = batch["rewards"] + batch["discounts"] * next_values
        errors = (q - targets) / self.reward_scale
        if self.settings.td_error_loss_fn == "huber":
            losses = torch.nn.functional.huber_loss(errors, torch.zeros_like(q), reduction="none")
        else:
            losses = 0.5 * errors.square()
        return (batch["weights"] * losses).mean(), {"qf_mean": q.mean(), "td_error": q - targets}

    def categorical_loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """With atoms: the cross-entropy of each option taken, against the target network's
        distribution for the best action, moved by the rewards and projected back on the support."""
        network, support = self.network, self.network.support
        taken = network.layout.options(batch["actions"])
        logits = network.policy_outputs(batch["obs"]).take_along_dim(taken[:, :, None], 1)
        with torch.no_grad():
            next_logits = self.target.policy_outputs(batch["next_obs"])
            best = self._best_next(batch, network.expected(next_logits))
            probs = next_logits.take_along_dim(best[:, :, None], 1).softmax(2).mean(1)
            returns = batch["rewards"][:, None] + batch["discounts"][:, None] * support
            projected = project(probs, returns, support)
            unclipped = (probs * returns).sum(1)
        losses = -(projected[:, None] * logits.log_softmax(2)).sum(2).mean(1)
        q = network.expected(logits.detach()).mean(1)
        margin = 1e-3 * (support[1] - support[0])
        return (batch["weights"] * losses).mean(), {
            "qf_mean": q.mean(),
            "td_error": q - projected @ support,
            "targets_below_v_min": (unclipped < support[0] - margin).float().mean(),
            "targets_above_v_max": (unclipped > support[-1] + margin).float().mean(),
        }

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and epsilon."""
        return {**super().current_values(), "epsilon": self.policy.network.exploration}


class DQNConfig(DQNBuilder):
    """The config of deep Q-learning, for actions that are one choice or several."""

    algorithm = "DQN"
    settings_class = DQNSettings
    default_learner = DQNLearner
