"""Multi-agent DDPG (Lowe et al. 2017, arXiv:1706.02275): each actor sees its own observation, and
climbs a critic that sees the whole team's observations and actions."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.central import CentralCriticSettings, team_of
from rondo.algorithms.joint_batches import JointBatches
from rondo.algorithms.learner import Assignment
from rondo.algorithms.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.twin_critics import require_bounds
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import NonNegative, Positive, Schedule, setting, value_at
from rondo.envs.spaces import Space
from rondo.experience.replay import Transitions
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.central_critics import TeamQ
from rondo.networks.deterministic import DeterministicActor
from rondo.networks.flat import seeded
from rondo.networks.q_critics import climbing
from rondo.policy.building import default_flattening
from rondo.sampling.joint import turn_based_refusal
from rondo.sampling.recording import Recording


class MADDPGSettings(ReplayLearnerSettings, CentralCriticSettings):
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
    gumbel_temperature: Positive = setting(1.0, "training", "Softness of a choice's gradient.")
    policy_regularization: NonNegative = setting(
        1e-3,
        "training",
        "Penalty on squared logits and pre-tanh values. Raise it, to about 0.1, "
        "if choices stop exploring too soon.",
    )


class MADDPGLearner(ReplayLearner[MADDPGSettings]):
    """One learner trains all the policies that have the same MADDPG settings."""

    trains_teams = True

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        names, roster = tuple(self.policies), assignment.mapping.roster
        if roster.turn_based:
            raise turn_based_refusal(names[0], f"{roster.env_name} is an AEC env")
        team, named = team_of(assignment)
        self.recording = Recording(central=team, ours=names, named=named, shared=True)
        self.batches = JointBatches(
            self.policies,
            assignment.mapping,
            team,
            named,
            default_flattening(self.settings),
            self.device,
        )
        self.history = self.batches.history
        self.replay = self.make_replay(self.batches.example())
        networks = [policy.network for policy in self.policies.values()]
        self.actors = [network for network in networks if isinstance(network, DeterministicActor)]
        layouts = [actor.layout for actor in self.actors]
        with seeded(derive_seed(assignment.seed, "critic", *names)):
            self.critic = TeamQ(
                self.batches.sources, layouts, self.batches.action_widths, self.settings
            ).flatten()
        self.target_actors = [self.target_of(actor) for actor in self.actors]
        self.target_critic = self.target_of(self.critic)
        self.optimisers = [
            Adam(module, name, kernels=False)
            for module, name in zip([self.critic, *self.actors], [names[0], *names], strict=True)
        ]

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: MADDPGSettings
    ) -> DeterministicActor:
        require_bounds("MADDPG", layout, settings)
        network = DeterministicActor(observations, layout, settings)
        network.exploration = value_at(settings.exploration_noise, 2**62)
        return network

    def follow_schedules(self, lifetime_steps: int) -> None:
        super().follow_schedules(lifetime_steps)
        for policy in self.policies.values():
            policy.explore_at(value_at(self.settings.exploration_noise, lifetime_steps))

    def _sample_actions(self, actor: DeterministicActor, outputs: Tensor, mask: Tensor) -> Tensor:
        gumbel = self.tensors(self.generator.gumbel(size=mask.shape).astype(np.float32))
        return actor.relaxed(outputs, mask, gumbel, self.settings.gumbel_temperature)

    @torch.no_grad()
    def targets(self, batch: Columns) -> Tensor:
        """r_i + discount * Q_i(o', a'), flat over (row, member). The learner's agents take their
        target actors' actions in a'; the others, those they really took."""
        after = batch["next"]
        actions = after["actions"].clone()
        flat_actions, values = (
            actions.view(-1, actions.shape[2]),
            actions.new_zeros(actions.shape[:2]),
        )
        ours = [(p, seen) for p, seen in enumerate(after["seen"][: len(self.actors)]) if seen]
        for p, (places, obs) in ours:
            actor = self.target_actors[p]
            chosen = self._sample_actions(actor, actor(obs), after["masks"][p])
            flat_actions[places, : actor.layout.width] = chosen
        embeddings, contexts = self.target_critic.read(after["seen"], after["present"], actions)
        for p, (places, _) in ours:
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
            own, context = embeddings[places], contexts[places]
            q = self.critic(p, own, context, played[places])
            error = q - targets[places]
            critic_loss = (batch["weights"][places // members] * error.square()).mean()
            errors.scatter_reduce_(0, places // members, error.detach().abs(), "amax")

            outputs = actor(obs)
            chosen = self._sample_actions(actor, outputs, now["masks"][p])
            judge = partial(self.critic, p, own.detach(), context.detach())
            actor_loss = -climbing(chosen, judge)
            penalty = self.settings.policy_regularization * outputs.square().mean()
            total = total + critic_loss + actor_loss + penalty
            metrics[policy_id] = {
                "total_loss": critic_loss + actor_loss + penalty,
                "critic_loss": critic_loss,
                "actor_loss": actor_loss,
                "qf_mean": q.mean(),
            }
        return total, {"td_error": errors, "by_policy": metrics}

    def update(self, transitions: Transitions) -> Array | None:
        batch = self.batches.of(self.replay, transitions)
        loss, metrics, errors = self.backward(batch)
        self.apply_gradients(loss)
        whole = {policy_id: {"total_loss": loss} for policy_id in self.policies}
        for policy_id, own in metrics.pop("by_policy", whole).items():
            self.metrics[policy_id].add(metrics | own)
        return errors

    def lr_of(self, optimiser: Adam) -> float:
        return self.critic_lr if optimiser.module is self.critic else self.lr

    @property
    def critic_lr(self) -> float:
        return self.rate(self.settings.critic_lr)

    def in_force(self) -> dict[str, Any]:
        return {**super().in_force(), "critic_lr": self.critic_lr}

    def get_state(self) -> State:
        return {**super().get_state(), "critic": self.critic.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.critic.set_state(state["critic"])


class MADDPGConfig(AlgorithmConfig):
    algorithm = "MADDPG"
    settings_class = MADDPGSettings
    default_learner = MADDPGLearner
