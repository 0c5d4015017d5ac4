"""QMIX (Rashid et al. 2018, arXiv:1803.11485) and VDN (Sunehag et al. 2017, arXiv:1706.05296).

Each agent acts on Q-values of its own. A mixer joins them into the team's value, which learns from
the sum of their rewards, toward Peng's Q(lambda) returns:

    G[t] = r[t] + gamma * ((1 - lambda) * max Q[t + 1] + lambda * G[t + 1])
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from rondo.config.fields import Flag, Fraction, Probabilities, Size, setting, value_at
from rondo.config.typed import QMIXBuilder
from rondo.errors import ConfigError, logger
from rondo.experience.samplers import Transitions
from rondo.learning.central_critic import JointInput, JointInputSettings, team_of
from rondo.learning.joint_sequences import JointSequences
from rondo.learning.learner import Errors
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.spec import LearnerSpec
from rondo.maths.returns import linked_sums
from rondo.maths.trees import Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.mixers import MonotonicMixer
from rondo.networks.normalisers import ObservationNormaliser
from rondo.networks.q_network import QNetwork
from rondo.networks.recurrent import History
from rondo.sampling.data_spec import DataSpec


class QMIXSettings(ReplayLearnerSettings, JointInputSettings):
    """The settings of QMIX and VDN."""

    defaults = {
        "lr": 5e-4,
        "grad_clip": 10.0,
        "train_batch_size": 256,
        "target_network_update_freq": 1000,
        "tau": 1.0,
        "min_sample_timesteps_per_iteration": 1000,
        "model_config": {"fcnet_activation": "relu"},
    }

    mixer: Literal["qmix", "vdn"] = setting(
        "qmix", "training", "A monotonic network of the agents' Q-values, or their sum."
    )
    mixing_embed_dim: Size = setting(32, "training", "Width of that network's hidden layer.")
    lambda_: Fraction = setting(
        0.0,
        "training",
        "The weight of later rewards in a target, within max_seq_len steps. Above 0 they spread "
        "sooner, and exploration biases the values.",
    )
    epsilon: Probabilities = setting(
        [[0, 1.0], [50_000, 0.05]], "training", "The chance of a random move, or a schedule of it."
    )
    double_q: Flag = setting(True, "training", "Whether the online networks pick the next action.")
    team: str | None = setting(
        None, "training", "A name that keeps apart teams whose other settings are equal."
    )

    structural: ClassVar[tuple[str, ...]] = ("mixer", "mixing_embed_dim")
    network_class = QNetwork
    always_uses_sequences = True

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse Box values."""
        if layout.num_values:
            raise ConfigError(
                f"QMIX needs Discrete or MultiDiscrete actions, not {layout.space}. MADDPG and "
                "MAPPO drive any space."
            )

    def check(self) -> None:
        """Refuse hindsight, and warn of settings that have no effect."""
        super().check()
        if self.replay_buffer_config.type == "hindsight":
            raise ConfigError("QMIX has no hindsight replay. Give each agent DQN.")
        for name in "mixing_embed_dim", "critic_input", "critic_agents":
            is_set = getattr(self, name) != QMIXSettings.model_fields[name].default
            if is_set and self.mixer == "vdn":
                logger.warning("%s has no effect with mixer='vdn'.", name)

    def exploration_at(self, env_steps: int) -> float:
        """Epsilon."""
        return value_at(self.epsilon, env_steps)


class QMIXLearner(ReplayLearner[QMIXSettings]):
    """The learner of QMIX and VDN. One trains all the policies that have the same settings, as one
    team. Its batches are those of `rondo.learning.joint_sequences.JointSequences`.

    Attributes:
        networks, targets: each policy's Q-network and its target.
        mixer, target_mixer: None for VDN.
    """

    trains_teams = sums_rewards = True

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.networks: list[Any] = list(self.runtime.networks.values())
        self.targets = [self.target_of(network) for network in self.networks]
        self.mixer = self.target_mixer = self._joint_normaliser = None
        if (joint := self._batches.joint_input) is not None:
            members = len(self._batches.action_widths)
            self.mixer = MonotonicMixer(joint.size, members, self.settings.mixing_embed_dim)
            self.target_mixer = self.target_of(self.mixer)
            if self.settings.normalize_observations:  # No user's code reads it, so "auto" too.
                self._joint_normaliser = ObservationNormaliser(Box(-np.inf, np.inf, (joint.size,)))
        self._has_warned = False

    def make_transform(self) -> JointSequences:
        """Sequences of joint rows, each of which is one env step of the whole team."""
        team, extra_agents = team_of(self.spec)
        joint_input = JointInput(self.spec, team) if self.settings.mixer == "qmix" else None
        self._batches = batches = JointSequences(self.spec, team, joint_input)
        self.data_spec = DataSpec(
            central=team,
            state_space=batches.state_space,
            policy_ids=tuple(self.policies),
            extra_agents=extra_agents,
            shared=True,
            memory_size=batches.memory_size,
            own_rewards_only=True,
        )
        return batches

    def parameter_groups(self) -> dict[str, torch.nn.Module]:
        """Each policy's network, and the mixer if it has weights."""
        groups = {f"policy {name}": network for name, network in self.runtime.networks.items()}
        return {**groups, **({} if self.mixer is None else {"mixer": self.mixer})}

    def count_statistics(self, batch: Columns, sampled: Transitions) -> None:
        """Update the normalisers from observations, joint inputs and the team's rewards."""
        each = self.feed.rewards_of(sampled)
        rewards = each.sum(1)
        for network, seen in zip(self.networks, batch["seen"], strict=True):
            network.reward_normaliser.update(rewards)
            if network.obs_normaliser is not None and seen is not None:
                obs = seen["obs"]
                network.obs_normaliser.update(History(*obs).latest if network.state_size else obs)
        if self._joint_normaliser is not None:
            self._joint_normaliser.update(batch["joint"])
        if not self._has_warned and np.count_nonzero(each) > 8 and not rewards.any():
            self._has_warned = True
            logger.warning(
                "The rewards of the team of %s cancel out, so QMIX has nothing to learn from. If "
                "its agents are opponents, give each side a policy with a `team` of its own.",
                list(self.policies),
            )

    def option_values(self, networks: Sequence[Any], batch: Columns) -> list[Tensor | None]:
        """For each policy, its agents' Q-values at all steps, in units of the rewards' scale."""
        return [
            None
            if seen is None
            else network.policy_outputs(
                History(*seen["obs"]) if network.state_size else seen["obs"]
            )
            for network, seen in zip(networks, batch["seen"], strict=True)
        ]

    def mix(self, mixer: MonotonicMixer | None, batch: Columns, q: Tensor, at: Tensor) -> Tensor:
        """The team's value at some steps, in the env's units, from each member's at all steps."""
        if mixer is None:
            return q[at].sum(1) * self.reward_scale
        joint = batch["joint"][at]
        if self._joint_normaliser is not None:
            joint = self._joint_normaliser.standardise(joint)
        mixed: Tensor = mixer(joint, q[at]) * self.reward_scale
        return mixed

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The squared error of the team's value. An agent that is absent has a Q-value of 0."""
        acting, online = batch["acting"], self.option_values(self.networks, batch)
        with torch.no_grad():
            trailing = self.option_values(self.targets, batch)
        played = batch["actions"].flatten(0, 1)
        taken, best = (batch["weights"].new_zeros(acting.numel()) for _ in range(2))
        for network, seen, q, target_q in zip(
            self.networks, batch["seen"], online, trailing, strict=True
        ):
            if q is None or target_q is None:
                continue
            places, layout = seen["places"], network.layout
            is_taken = played[places, : layout.num_logits] & acting.view(-1, 1)[places]
            taken = taken.index_copy(0, places, q.where(is_taken, 0).sum(1) / layout.num_choices)
            ranking = q.detach() if self.settings.double_q else target_q
            best[places] = target_q.gather(1, layout.best_options(ranking, seen["masks"])).mean(1)
        team_q = self.mix(self.mixer, batch, taken.view_as(acting), batch["now"])
        with torch.no_grad():
            next_values = self.mix(self.target_mixer, batch, best.view_as(acting), batch["next"])
        errors = team_q - self.returns(batch, next_values)
        loss = (batch["weights"] * 0.5 * (errors / self.reward_scale).square()).mean()
        return loss, {"qf_mean": team_q.mean(), "td_error": errors}

    def returns(self, batch: Columns, next_values: Tensor) -> Tensor:
        """The lambda-return of each step that counts, given the value of the step it led to."""
        traces = self.settings.lambda_ * (batch["successors"] >= 0)
        terms: Tensor = batch["rewards"] + batch["discounts"] * (1 - traces) * next_values
        if not self.settings.lambda_:
            return terms
        parts = terms, batch["discounts"] * traces, batch["successors"]
        return terms.new_tensor(linked_sums(*(part.cpu().numpy() for part in parts)))

    def update(self, batch: Columns) -> Errors:
        """One gradient step, whose metrics all the policies share."""
        loss, metrics, errors = self.backward(self.tensors(batch))
        metrics |= {"total_loss": loss, "grad_norm": self.apply_gradients(loss)}
        for means in self.metrics.values():
            means.add(metrics)
        return errors

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, and epsilon."""
        return {**super().current_values(), "epsilon": self.policy.network.exploration}

    def get_state(self) -> State:
        """The base class's state, and the statistics of the joint input."""
        normaliser = self._joint_normaliser
        return {**super().get_state(), "joint": normaliser.get_state() if normaliser else {}}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        super().set_state(state)
        if self._joint_normaliser is not None:
            self._joint_normaliser.set_state(state["joint"])


class QMIXConfig(QMIXBuilder):
    """The config of QMIX and VDN, for a team that shares its rewards and moves at once."""

    algorithm = "QMIX"
    settings_class = QMIXSettings
    default_learner = QMIXLearner
