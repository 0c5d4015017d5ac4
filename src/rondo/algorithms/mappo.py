"""MAPPO (Yu et al. 2022, arXiv:2103.01955): PPO whose critic sees the whole team."""

from typing import Literal

import numpy as np
from torch import Tensor

from rondo.algorithms.central import CentralCriticSettings, team_of
from rondo.algorithms.learner import Assignment
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.ppo import PPOLearner, PPOSettings
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import setting
from rondo.connectors.flatten import FlattenObservations
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.moments import Moments
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, Columns, State, map_tree
from rondo.networks.actions import ActionLayout
from rondo.networks.actor_critic import ActorCritic
from rondo.networks.central_critics import TeamValue
from rondo.networks.distributions import ActionDistribution
from rondo.networks.flat import seeded
from rondo.networks.recurrent import counted_rows
from rondo.sampling.recording import Recording


class MAPPOSettings(PPOSettings, CentralCriticSettings):
    defaults = {"lr": 1e-3, "grad_clip": 0.5, "num_envs_per_env_runner": 16}

    critic_input: Literal["auto", "state", "observations"] = setting(
        "auto",
        "training",
        "The env's state(), or the joined observations; auto takes the state if there is one and "
        "critic_agents is null.",
    )

    def check(self) -> None:
        super().check()
        if self.network.vf_share_layers:
            raise ConfigError("MAPPO's critic reads other inputs: unset vf_share_layers.")
        if self.critic_input == "state" and self.critic_agents is not None:
            raise ConfigError("critic_agents chooses observations: unset it or critic_input.")


class MAPPOLearner(PPOLearner):
    """Each policy has a critic of its own, which reads the agents of all the policies that have
    the same MAPPO settings. The joint input is standardised by its running moments."""

    network_family = "actor alone"
    shares_updates = False

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        own, roster = assignment.settings, assignment.mapping.roster
        self._team, named = team_of(assignment)
        wants_state = own.critic_input != "observations" and own.critic_agents is None
        state_space = assignment.find_state_space() if wants_state else None
        if state_space is None and own.critic_input == "state":
            raise ConfigError(f"{roster.env_name} has no state(). Set critic_input='observations'.")
        self.recording = Recording(
            None, self._team, state_space, tuple(assignment.teammates), named
        )
        spaces = [state_space] if state_space else [space for space, _ in self._team.spaces(roster)]
        self._flatteners = [FlattenObservations() for _ in spaces]
        widths = np.array(
            [f.output_space(s).shape for f, s in zip(self._flatteners, spaces, strict=True)]
        )[:, 0]
        size = int(widths[0] if state_space else (widths + 1) @ self._team.squad_sizes)
        self._moments, self._num_agents = Moments((size,)), len(roster.agents)
        with seeded(derive_seed(assignment.seed, "critic", self.policy_id)):
            inputs = self.policy.env_to_module.output_space
            self.critic = TeamValue(inputs, size, self._num_agents, own).flatten()
        self.optimisers.append(Adam(self.critic, self.policy_id, kernels=False))

    @classmethod
    def build_network(
        cls, observations: Space, layout: ActionLayout, settings: PPOSettings
    ) -> ActorCritic:
        return ActorCritic(observations, layout, settings, with_critic=False)

    @classmethod
    def has_fused_loss(cls) -> bool:
        return False

    def prepare(self, table: Table) -> Columns:
        joint = self._vectors(table.joint)
        self._moments.add(joint)
        standard = (joint - self._moments.mean) / (self._moments.deviation + 1e-6)
        self._joint = self.tensors(np.clip(standard, -10, 10).astype(np.float32))
        return super().prepare(table)

    def _vectors(self, joint: Columns) -> Array:
        if "state" in joint:
            return np.asarray(self._flatteners[0](joint["state"], None))
        present = joint["present"]
        parts = [present]
        for flatten, squad, obs in zip(
            self._flatteners, self._team.squads, joint["obs"], strict=True
        ):
            flat = flatten(map_tree(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), obs), None)
            parts.append((flat * present[:, squad].reshape(-1, 1)).reshape(len(present), -1))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Tensor]:
        return self.network(batch)[0], self.critic_values(
            counted_rows(batch, ("obs", "joint_row", "slots"))
        )

    def critic_values(self, batch: Columns) -> Tensor:
        joint, agents = self._joint[batch["joint_row"]], batch["slots"] % self._num_agents
        values: Tensor = self.critic(batch["obs"], joint, agents)
        return values

    def get_state(self) -> State:
        own = {"critic": self.critic.get_state(), "moments": self._moments.get_state()}
        return {**super().get_state(), **own}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.critic.set_state(state["critic"])
        self._moments.set_state(state["moments"])


class MAPPOConfig(AlgorithmConfig):
    algorithm = "MAPPO"
    settings_class = MAPPOSettings
    default_learner = MAPPOLearner
