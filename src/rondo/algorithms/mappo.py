"""MAPPO (Yu et al. 2022, arXiv:2103.01955): PPO whose critic sees the whole team."""

from typing import ClassVar, Literal

import numpy as np
from torch import Tensor, nn

from rondo.algorithms.ppo import PPOLearner, PPOSettings
from rondo.config.fields import setting
from rondo.config.typed import MAPPOBuilder
from rondo.connectors.flatten import FlattenObservations
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.learning.central_critic import CentralCriticSettings, team_of
from rondo.learning.spec import LearnerSpec
from rondo.maths.moments import Moments
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, Columns, State, map_tree
from rondo.networks.actor_critic import StochasticActor
from rondo.networks.central_critics import TeamValue
from rondo.networks.distributions import ActionDistribution
from rondo.networks.recurrent import unpad
from rondo.networks.tensors import seeded
from rondo.sampling.data_spec import DataSpec


class MAPPOSettings(PPOSettings, CentralCriticSettings):
    """The settings of MAPPO."""

    defaults = {"lr": 1e-3, "grad_clip": 0.5, "num_envs_per_env_runner": 16}

    critic_input: Literal["auto", "state", "observations"] = setting(
        "auto",
        "training",
        "The env's state(), or the joined observations; auto takes the state if there is one and "
        "critic_agents is null.",
    )

    structural: ClassVar[tuple[str, ...]] = ("critic_input",)
    network_class = StochasticActor

    def check(self) -> None:
        """Refuse settings that are at odds with a central critic."""
        super().check()
        if self.network.vf_share_layers:
            raise ConfigError("MAPPO's critic reads other inputs: unset vf_share_layers.")
        if self.critic_input == "state" and self.critic_agents is not None:
            raise ConfigError("critic_agents chooses observations: unset it or critic_input.")


class MAPPOLearner(PPOLearner):
    """The learner of MAPPO.

    Each policy has a critic of its own, which reads the agents of all the policies that have
    the same MAPPO settings. The joint input is standardised by its running moments."""

    shares_updates = False

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        settings, env_spec = spec.settings, spec.mapping.env_spec
        self._team, extra_agents = team_of(spec)
        wants_state = settings.critic_input != "observations" and settings.critic_agents is None
        state_space = spec.find_state_space() if wants_state else None
        if state_space is None and settings.critic_input == "state":
            raise ConfigError(
                f"{env_spec.env_name} has no state(). Set critic_input='observations'."
            )
        self.data_spec = DataSpec(
            None, self._team, state_space, tuple(spec.teammates), extra_agents
        )
        spaces = (
            [state_space] if state_space else [space for space, _ in self._team.spaces(env_spec)]
        )
        self._flatteners = [FlattenObservations() for _ in spaces]
        widths = np.array(
            [f.output_space(s).shape for f, s in zip(self._flatteners, spaces, strict=True)]
        )[:, 0]
        size = int(widths[0] if state_space else (widths + 1) @ self._team.space_group_sizes)
        self._moments, self._num_agents = Moments((size,)), len(env_spec.agents)
        with seeded(derive_seed(spec.seed, "critic", self.policy_id)):
            inputs = self.policy.env_to_module.output_space
            self.critic = TeamValue(inputs, size, self._num_agents, settings)
        if self.network.obs_normaliser is not None:
            self.network.obs_normaliser.attach(self.critic)

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The actor and the critic."""
        return {"policy": self.network, "critic": self.critic}

    def prepare(self, table: Table) -> Columns:
        """The batch, once the table's joint rows are ready for the critic."""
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
        for flatten, space_group, obs in zip(
            self._flatteners, self._team.space_groups, joint["obs"], strict=True
        ):
            flat = flatten(
                map_tree(
                    lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), obs
                ),
                None,
            )
            parts.append((flat * present[:, space_group].reshape(-1, 1)).reshape(len(present), -1))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Tensor]:
        """The actor's distribution, and the central critic's values."""
        return self.network(batch)[0], self.critic_values(
            unpad(batch, ("obs", "joint_row", "slots"))
        )

    def critic_values(self, batch: Columns) -> Tensor:
        """The central critic's estimate for each row."""
        joint, agents = self._joint[batch["joint_row"]], batch["slots"] % self._num_agents
        values: Tensor = self.network.reward_normaliser.to_values(
            self.critic(batch["obs"], joint, agents)
        )
        return values

    def get_state(self) -> State:
        """PPO's, and the moments of the critic's input."""
        return {**super().get_state(), "moments": self._moments.get_state()}

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave."""
        super().set_state(state)
        self._moments.set_state(state["moments"])


class MAPPOConfig(MAPPOBuilder):
    """The config of PPO with a critic that reads the whole team."""

    algorithm = "MAPPO"
    settings_class = MAPPOSettings
    default_learner = MAPPOLearner
