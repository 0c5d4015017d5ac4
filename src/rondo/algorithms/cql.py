"""Conservative Q-learning (Kumar et al. 2020, arXiv:2006.04779). It is double DQN for choices and
SAC for Boxes, with a penalty that keeps the values of other actions below those of the logged ones:

    min_q_weight * (log sum_a exp Q(s, a) - Q(s, logged a))

Q is in units of the rewards' deviation there, so that one weight suits any rewards.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rondo.algorithms.offline_critics import OfflineCriticLearner, OfflineCriticSettings
from rondo.algorithms.sac import Temperature
from rondo.algorithms.twin_critics import require_bounds
from rondo.config.fields import NonNegative, Positive, Size, setting
from rondo.config.typed import CQLBuilder
from rondo.envs.spaces import Space
from rondo.errors import ConfigError, logger
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns, map_tree
from rondo.networks.actions import ActionLayout
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_critics import actor_objective
from rondo.networks.q_network import QNetwork
from rondo.networks.squashed import SquashedActor, squashed_sample

_FOR_BOXES = "twin_q", "actor_lr", "critic_lr", "num_actions", "initial_alpha"


class CQLSettings(OfflineCriticSettings):
    """The settings of CQL."""

    defaults = OfflineCriticSettings.defaults | {
        "model_config": OfflineCriticSettings.defaults["model_config"] | {"free_log_std": False}
    }

    min_q_weight: NonNegative = setting(
        0.2, "training", "The penalty's weight. Higher keeps closer to the logged actions."
    )
    num_actions: Size = setting(
        3, "training", "For a Box: the actions of each of three kinds that estimate the penalty."
    )
    initial_alpha: Positive = setting(0.2, "training", "For a Box: SAC's first temperature.")

    network_class = PolicyNetwork

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse unbounded Boxes, and warn of settings that have no effect on choices."""
        super().check_actions(layout)
        require_bounds("CQL", layout, self)
        if layout.num_choices and self.critic is not None:
            raise ConfigError("For choices, CQL's policy is its critic. Give it as `module`.")

    def build_network(self, observations: Space, layout: ActionLayout) -> PolicyNetwork:
        """DQN's network or SAC's, so that those can go on from it."""
        if layout.num_choices:
            return QNetwork(observations, layout, self, dueling=True)
        return SquashedActor(observations, layout, self)


class CQLLearner(OfflineCriticLearner[CQLSettings]):
    """The learner of CQL. For choices it has a `target`, and for Boxes `critics`."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        if not self.network.layout.num_choices:
            self.make_critics()
            self.temperature = Temperature()
            return
        self.target = self.target_of(self.network)
        for name in _FOR_BOXES:
            if getattr(self.settings, name) != CQLSettings.model_fields[name].default:
                logger.warning("%s has an effect on CQL only with Box actions.", name)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The TD error and the penalty, and for a Box the actor's and the temperature's losses."""
        losses = self._choice_losses if self.network.layout.num_choices else self._box_losses
        loss, penalty, metrics = losses(batch)
        return loss + self.settings.min_q_weight * penalty, metrics | {"cql_loss": penalty}

    def _choice_losses(self, batch: Columns) -> tuple[Tensor, Tensor, dict[str, Any]]:
        network, layout = self.network, self.network.layout
        with torch.no_grad():
            ranking = network.policy_outputs(batch["next_obs"])
            best = layout.best_options(ranking, batch["next_action_mask"])
            next_values = self.target.policy_outputs(batch["next_obs"]).gather(1, best).mean(1)
        q = network.policy_outputs(batch["obs"])
        logged = q.gather(1, layout.options(batch["actions"])).mean(1)
        loss, metrics = self.td_loss(batch, logged[None], next_values)
        nll = -network.distribution(q, batch["action_mask"]).log_prob(batch["actions"])
        return loss, nll.mean() / layout.num_choices, metrics

    def _sample(self, outputs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """`count` actions for each row of the policy's outputs, with their log-densities."""
        gaussian = self.network.distribution(outputs)
        mean, log_std = (torch.cat([x] * count) for x in (gaussian.mean, gaussian.log_std))
        noise = self.generator.standard_normal(tuple(mean.shape), np.float32)
        return squashed_sample(mean, log_std, self.tensors(noise))

    def _box_losses(self, batch: Columns) -> tuple[Tensor, Tensor, dict[str, Any]]:
        obs, count, scale = batch["obs"], self.settings.num_actions, self.reward_scale
        rows, width = batch["actions"].shape
        outputs = self.network.policy_outputs(obs)
        with torch.no_grad():
            both = torch.cat([self.network.policy_outputs(batch["next_obs"]), outputs])
            sampled, log_density = self._sample(both, count)
            next_values = self.target_critics(batch["next_obs"], sampled[:rows]).amin(0) / scale
            uniform = self.generator.uniform(-1, 1, (count * rows, width)).astype(np.float32)
            actions = torch.cat([batch["actions"], sampled, self.tensors(uniform)])
            uniform_log_density = log_density.new_full((count * rows,), -width * math.log(2))
        repeated = map_tree(lambda leaf: torch.cat([leaf] * (1 + 3 * count)), obs)
        q = self.critics(repeated, actions).view(-1, 1 + 3 * count, rows) / scale
        qf_loss, metrics = self.td_loss(batch, q[:, 0], next_values)
        # The integral of exp Q over the actions, by importance sampling.
        weighted = q[:, 1:] - torch.cat([log_density, uniform_log_density]).view(-1, rows)
        penalty = (weighted.logsumexp(1) - math.log(3 * count) - q[:, 0]).mean(1).sum()

        chosen, log_prob = self._sample(outputs, 1)
        objective = actor_objective(chosen, lambda probe: self.critics(obs, probe).amin(0)) / scale
        log_scale, entropy = self.temperature.log_scale, -log_prob.mean()
        policy_loss = -objective - self.settings.initial_alpha * log_scale.detach().exp() * entropy
        alpha_loss = log_scale * (entropy.detach() + width)
        metrics |= {"policy_loss": policy_loss, "entropy": entropy}
        return qf_loss + policy_loss + alpha_loss, penalty, metrics

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The base class's groups, and any temperature."""
        extra = {"temperature": self.temperature} if hasattr(self, "temperature") else {}
        return {**super().parameter_groups(), **extra}

    def learning_rate(self, group: str) -> float | None:
        """The actor's and the critics' own rates for a Box, and otherwise `lr`."""
        return self.lr if self.network.layout.num_choices else super().learning_rate(group)


class CQLConfig(CQLBuilder):
    """The config of conservative Q-learning, from logged experience."""

    algorithm = "CQL"
    settings_class = CQLSettings
    default_learner = CQLLearner
