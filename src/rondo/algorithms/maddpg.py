"""Multi-agent DDPG (Lowe et al. 2017, arXiv:1706.02275): each actor sees its own observation, and
maximises a critic that sees the whole team's observations and actions.

The paper trains a discrete action through a Gumbel-softmax, and explores by sampling it. An option
that looks bad at first then loses both its samples and its gradient, and never comes back. So by
default discrete actions are epsilon-greedy, and their logits are fitted to the critic's advantages.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rondo.algorithms.twin_critics import require_bounds
from rondo.config.fields import NonNegative, Positive, Probabilities, Schedule, setting, value_at
from rondo.config.typed import MADDPGBuilder
from rondo.errors import ConfigError, logger
from rondo.experience.samplers import Transitions
from rondo.learning.central_critic import CentralCriticSettings, team_of
from rondo.learning.joint_batches import JointBatches
from rondo.learning.learner import Errors
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.spec import LearnerSpec
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.central_critics import TeamQ
from rondo.networks.deterministic import RelaxedActor
from rondo.networks.normalisers import ObservationNormaliser
from rondo.networks.q_critics import actor_objective
from rondo.networks.tensors import seeded
from rondo.policy.building import default_flattening
from rondo.sampling.data_spec import DataSpec


class MADDPGSettings(ReplayLearnerSettings, CentralCriticSettings):
    """The settings of MADDPG."""

    defaults = {
        "lr": 1e-3,
        "gamma": 0.95,
        "grad_clip": 10.0,
        "train_batch_size": 256,
        "tau": 0.01,
        "min_sample_timesteps_per_iteration": 1000,
        "model_config": {"fcnet_activation": "relu"},
    }

    critic_lr: Schedule | None = setting(None, "training", "The critic's rate; null for lr.")
    exploration_noise: Schedule = setting(
        0.2, "training", "Deviation of the noise on Box actions, which span -1 to 1."
    )
    choice_update: Literal["advantages", "gumbel"] = setting(
        "advantages",
        "training",
        "Whether logits are fitted to the critic's advantages and explore by epsilon, or climb a "
        "Gumbel-softmax and are sampled. A changed gumbel_temperature implies gumbel.",
    )
    epsilon: Probabilities = setting(
        [[0, 1.0], [10_000, 0.1]], "training", "The chance of a random choice, or a schedule of it."
    )
    gumbel_temperature: Positive = setting(1.0, "training", "Softness of that softmax.")
    policy_regularization: NonNegative = setting(
        1e-3, "training", "Penalty on squared logits and pre-tanh values."
    )

    structural: ClassVar[tuple[str, ...]] = ("choice_update",)
    network_class = RelaxedActor

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """A temperature asks for the Gumbel-softmax."""
        implied = {"choice_update": "gumbel"} if given.get("gumbel_temperature", 1) != 1 else {}
        return implied | super().with_defaults(given)

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse unbounded Box spaces."""
        require_bounds("MADDPG", layout, self)

    def check(self) -> None:
        """Refuse hindsight, and warn of settings that have no effect."""
        super().check()
        if self.replay_buffer_config.type == "hindsight":
            raise ConfigError("MADDPG has no hindsight replay. Give each agent SAC, TD3 or DQN.")
        idle = "epsilon" if self.choice_update == "gumbel" else "gumbel_temperature"
        if getattr(self, idle) != MADDPGSettings.model_fields[idle].default:
            logger.warning("%s has no effect with choice_update=%r.", idle, self.choice_update)

    def exploration_at(self, env_steps: int) -> float | list[float]:
        """The deviation of the noise on Box actions, and epsilon unless choices are sampled."""
        deviation = value_at(self.exploration_noise, env_steps)
        if self.choice_update == "gumbel":
            return deviation
        return [deviation, value_at(self.epsilon, env_steps)]


def _logit_loss(layout: ActionLayout, outputs: Tensor, q: Tensor, mask: Tensor) -> Tensor:
    """The mean squared gap between the logits and the options' Q-values. Only allowed options
    count, and only relative to the others of their choice."""
    logits, same_choice = outputs[:, : layout.num_logits], layout.same_choice(q)
    allowed = mask & ~logits.isneginf()
    gaps = (logits - q).masked_fill(~allowed, 0)
    means = gaps @ same_choice / (allowed.float() @ same_choice).clamp(min=1)
    return ((gaps - means) * allowed).square().sum() / allowed.sum().clamp(min=1)


class MADDPGLearner(ReplayLearner[MADDPGSettings]):
    """The learner of MADDPG. One trains all the policies that have the same MADDPG settings."""

    trains_teams = True

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        self.actors: list[Any] = list(self.runtime.networks.values())
        layouts, batches = [actor.layout for actor in self.actors], self._batches
        with seeded(derive_seed(spec.seed, "critic", *self.policies)):
            self.critic = TeamQ(
                batches.sources, layouts, batches.action_widths, self.settings, self._fits_logits
            )
        self.critic.reward_normalisers = [actor.reward_normaliser for actor in self.actors]
        # For each of the critic's sources: a policy's normaliser, or one for other agents.
        self._normalisers = [actor.obs_normaliser for actor in self.actors] + [
            ObservationNormaliser(space)
            if space is not None and self.network.obs_normaliser
            else None
            for space in batches.sources[len(self.actors) :]
        ]
        for normaliser, embedder in zip(self._normalisers, self.critic.embedders, strict=True):
            if normaliser is not None:
                normaliser.attach(embedder)
                self.runtime.targets.kept[id(normaliser)] = normaliser
        self.target_actors = [self.target_of(actor) for actor in self.actors]
        self.target_critic = self.target_of(self.critic)

    @property
    def _fits_logits(self) -> bool:
        return self.settings.choice_update == "advantages"

    def make_transform(self) -> JointBatches:
        """Batches of joint rows, each of which is one env step of the whole team."""
        names, mapping = tuple(self.policies), self.spec.mapping
        for policy in self.policies.values():
            if policy.network.state_size:
                raise ConfigError(
                    "MADDPG takes no network with memory. Use MAPPO, QMIX, or SAC, TD3 or DQN for "
                    "each agent, or .connectors(env_to_module=[FrameStacking(4)])."
                )
        team, extra_agents = team_of(self.spec)
        self.data_spec = DataSpec(
            central=team, policy_ids=names, extra_agents=extra_agents, shared=True
        )
        flattening = default_flattening(self.settings)
        self._batches = JointBatches(self.policies, mapping, team, extra_agents, flattening)
        return self._batches

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The critic, and each actor."""
        actors = {f"policy {name}": actor for name, actor in self.runtime.networks.items()}
        return {"critic": self.critic, **actors}

    def count_statistics(self, batch: Columns, sampled: Transitions) -> None:
        """Update each normaliser from its own agents' observations or rewards."""
        seen, rewards = batch["now"]["seen"], self.feed.rewards_of(sampled).ravel()
        for normaliser, source in zip(self._normalisers, seen, strict=True):
            if normaliser is not None and source is not None:
                normaliser.update(source[1])
        for actor, source in zip(self.actors, seen, strict=False):
            if source is not None:
                actor.reward_normaliser.update(rewards[source[0]])

    def _sample_actions(self, actor: RelaxedActor, outputs: Tensor, mask: Tensor) -> Tensor:
        if self._fits_logits:
            return actor.greedy(outputs, mask)
        gumbel = self.tensors(self.generator.gumbel(size=mask.shape).astype(np.float32))
        return actor.relaxed(outputs, mask, gumbel, self.settings.gumbel_temperature)

    @torch.no_grad()
    def targets(self, batch: Columns) -> Tensor:
        """r_i + discount * Q_i(o', a'), flat over (row, member). The learner's agents take their
        target actors' actions in a'; the others, those they really took."""
        after = batch["next"]
        actions = after["actions"].clone()
        flat_actions = actions.view(-1, actions.shape[2])
        values = actions.new_zeros(actions.shape[:2])
        observing = [(p, seen) for p, seen in enumerate(after["seen"][: len(self.actors)]) if seen]
        for p, (places, obs) in observing:
            actor = self.target_actors[p]
            chosen = self._sample_actions(actor, actor(obs), after["masks"][p])
            flat_actions[places, : actor.layout.width] = chosen
        embeddings, contexts = self.target_critic.read(after["seen"], after["present"], actions)
        for p, (places, _) in observing:
            q = self.target_critic(p, embeddings[places], contexts[places], flat_actions[places])
            values.view(-1)[places] = q
        targets: Tensor = (batch["rewards"] + batch["discounts"].unsqueeze(1) * values).view(-1)
        return targets

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The critic's loss plus the actors', whose gradients do not reach the critic."""
        now, targets = batch["now"], self.targets(batch)
        embeddings, contexts = self.critic.read(now["seen"], now["present"], now["actions"])
        rows, members = now["present"].shape
        played = now["actions"].view(rows * members, -1)
        total, errors, metrics = targets.new_zeros(()), targets.new_zeros(rows), dict[str, Any]()
        for p, (policy_id, actor) in enumerate(zip(self.policies, self.actors, strict=True)):
            if now["seen"][p] is None:
                continue
            places, obs = now["seen"][p]
            embedding, context = embeddings[places], contexts[places]
            q = self.critic(p, embedding, context, played[places])
            error, scale = q - targets[places], actor.reward_normaliser.scale
            critic_loss = (batch["weights"][places // members] * (error / scale).square()).mean()
            errors.scatter_reduce_(0, places // members, error.detach().abs(), "amax")

            outputs = actor(obs)
            chosen = self._sample_actions(actor, outputs, now["masks"][p])
            situation = p, embedding.detach(), context.detach()
            actor_loss = q.new_zeros(())
            if chosen.requires_grad:
                actor_loss = -actor_objective(chosen, partial(self.critic, *situation)) / scale
            if self._fits_logits and actor.layout.num_choices:
                with torch.no_grad():
                    all_q = self.critic.option_values(*situation, chosen)
                actor_loss = actor_loss + _logit_loss(actor.layout, outputs, all_q, now["masks"][p])
            allowed = outputs.masked_fill(outputs.isneginf(), 0)  # A module may mask its logits.
            penalty = self.settings.policy_regularization * allowed.square().mean()
            total = total + critic_loss + actor_loss + penalty
            metrics[policy_id] = {
                "total_loss": critic_loss + actor_loss + penalty,
                "critic_loss": critic_loss,
                "actor_loss": actor_loss,
                "qf_mean": q.mean(),
            }
        return total, {"td_error": errors, "by_policy": metrics}

    def update(self, batch: Columns) -> Errors:
        """One gradient step, with metrics for each policy."""
        loss, metrics, errors = self.backward(self.tensors(batch))
        self.apply_gradients(loss)
        whole = {policy_id: {"total_loss": loss} for policy_id in self.policies}
        for policy_id, by_policy in metrics.pop("by_policy", whole).items():
            self.metrics[policy_id].add(metrics | by_policy)
        return errors

    def learning_rate(self, group: str) -> float:
        """`critic_lr` for the critic, where it is set."""
        return self.rate(self.settings.critic_lr) if group == "critic" else self.lr

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, the critic's rate, and epsilon where it applies."""
        values = {**super().current_values(), "critic_lr": self.learning_rate("critic")}
        if self._fits_logits and any(actor.layout.num_choices for actor in self.actors):
            values["epsilon"] = value_at(self.settings.epsilon, self.lifetime_steps)
        return values

    def get_state(self) -> State:
        """The base class's state, and the statistics of the other agents' observations."""
        others = self._normalisers[len(self.actors) :]
        return {**super().get_state(), "others": [one and one.get_state() for one in others]}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        super().set_state(state)
        for place, normaliser in enumerate(self._normalisers[len(self.actors) :]):
            if normaliser is not None:
                normaliser.set_state((state["others"][place] if "others" in state else None) or {})


class MADDPGConfig(MADDPGBuilder):
    """The config of multi-agent DDPG, with a critic of the whole team's actions."""

    algorithm = "MADDPG"
    settings_class = MADDPGSettings
    default_learner = MADDPGLearner
