"""MAPPO (Yu et al. 2022, arXiv:2103.01955): PPO whose critic sees the whole team."""

import numpy as np
from torch import Tensor, nn

from rondo.algorithms.ppo import PPOLearner, PPOSettings
from rondo.config.typed import MAPPOBuilder
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.learning.central_critic import JointInput, JointInputSettings, team_of
from rondo.learning.spec import LearnerSpec
from rondo.maths.moments import Moments
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Columns, State
from rondo.networks.actor_critic import StochasticActor
from rondo.networks.central_critics import TeamValue
from rondo.networks.distributions import ActionDistribution
from rondo.networks.recurrent import unpad
from rondo.networks.tensors import seeded
from rondo.sampling.data_spec import DataSpec


class MAPPOSettings(PPOSettings, JointInputSettings):
    """The settings of MAPPO."""

    defaults = {"lr": 1e-3, "grad_clip": 0.5, "num_envs_per_env_runner": 16}

    network_class = StochasticActor

    def check(self) -> None:
        """Refuse settings that are at odds with a central critic."""
        super().check()
        if self.network.vf_share_layers:
            raise ConfigError("MAPPO's critic reads other inputs: unset vf_share_layers.")


class MAPPOLearner(PPOLearner):
    """The learner of MAPPO.

    Each policy has a critic of its own, which reads the agents of all the policies that have
    the same MAPPO settings. The joint input is standardised by its running moments."""

    shares_updates = False

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        settings, env_spec = spec.settings, spec.mapping.env_spec
        team, extra_agents = team_of(spec)
        self._joint_input = JointInput(spec, team)
        size, state_space = self._joint_input.size, self._joint_input.state_space
        self.data_spec = DataSpec(
            central=team,
            state_space=state_space,
            policy_ids=tuple(spec.teammates),
            extra_agents=extra_agents,
        )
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
        joint = self._joint_input(table.joint)
        self._moments.add(joint)
        standard = (joint - self._moments.mean) / (self._moments.deviation + 1e-6)
        self._joint = self.tensors(np.clip(standard, -10, 10).astype(np.float32))
        return super().prepare(table)

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Tensor]:
        """The actor's distribution, and the central critic's values."""
        distribution = self.network(batch)[0]
        return distribution, self.critic_values(unpad(batch, ("obs", "joint_row", "slots")))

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
        """Restore the state that `get_state` returned."""
        super().set_state(state)
        self._moments.set_state(state["moments"])


class MAPPOConfig(MAPPOBuilder):
    """The config of PPO with a critic that reads the whole team."""

    algorithm = "MAPPO"
    settings_class = MAPPOSettings
    default_learner = MAPPOLearner
