"""Episodes, as callbacks and mapping functions see them and as results sum them up."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rondo import foreign_names
from rondo.config.diff import copied
from rondo.envs.batch import EnvBatch
from rondo.envs.goals import success_in
from rondo.envs.spec import SOLE_AGENT, AgentId
from rondo.errors import ConfigError
from rondo.maths.seeds import derive_seed, episode_seed
from rondo.maths.trees import Array, State
from rondo.reporting.metrics import EpisodeSummary
from rondo.sampling.kernels.seeds import episode_seeds

Mapper = Callable[[AgentId, "Episode"], str]


class EpisodeSeeds:
    """The seeds of one runner's episodes. Runners take turns at the run's episode numbers."""

    def __init__(self, run_seed: int, first: int, num_runners: int) -> None:
        # Higher bits change no seed, and without them the arithmetic fits an int64.
        self.key = derive_seed(run_seed, "episodes") % 2**62
        self.next_episode, self.stride = first, num_runners

    def draw(self) -> int:
        """The next episode's seed."""
        return episode_seed(self.key, self.skip(1))

    def draw_many(self, count: int) -> Array:
        """The seeds of the next `count` episodes."""
        return episode_seeds(self.key, self.skip(count), self.stride, count)

    def skip(self, count: int) -> int:
        """Pass over `count` episodes, and return the number of the first."""
        self.next_episode += count * self.stride
        return self.next_episode - count * self.stride


@foreign_names.advising("episode method")
class Episode:
    """One episode of one env.

    id_: a number that no other episode of the run has. It is also the env's seed.
    custom_data: a dict for callbacks to keep things in until the episode ends.
    """

    def __init__(self, seed: int, env_index: int, mapper: Mapper, envs: EnvBatch | None) -> None:
        self.id_ = self.seed = seed
        self.env_index = env_index
        self.custom_data: dict[str, Any] = {}
        self.policies: dict[AgentId, str] = {}  # Of the agents that have been mapped so far.
        self.mapper = mapper
        self._envs = envs
        self._returns: dict[AgentId, float] = {}
        self._infos: dict[AgentId, Any] = {}
        self._length = 0

    @property
    def is_done(self) -> bool:
        """Whether the episode has ended."""
        return self._envs is None

    def module_for(self, agent_id: AgentId = SOLE_AGENT) -> str:
        """The id of the agent's policy, which stays the same for the whole episode."""
        if agent_id not in self.policies:
            self.policies[agent_id] = self.mapper(agent_id, self)
        return self.policies[agent_id]

    def generator(self) -> np.random.Generator:
        """A fresh generator seeded by this episode. Every call repeats the same draws, so a
        mapping function can make one choice for all agents, reproducibly."""
        return np.random.default_rng([self.seed, 1])

    def env_steps(self) -> int:
        """The steps so far."""
        self._refresh()
        return self._length

    __len__ = env_steps

    def __bool__(self) -> bool:
        return True

    @property
    def agent_returns(self) -> dict[AgentId, float]:
        """The return so far of each agent that has taken part."""
        self._refresh()
        return self._returns

    def get_return(self) -> float:
        """The return so far, summed over the agents."""
        return sum(self.agent_returns.values())

    def get_infos(self, index: int = -1) -> Any:
        """The latest info; with several agents, a dict of them by agent."""
        if index != -1:
            raise ConfigError(
                "An episode keeps only its latest info, get_infos(-1). Collect earlier ones in "
                "on_episode_step, in episode.custom_data."
            )
        self._refresh()
        return self._infos.get(SOLE_AGENT, self._infos)

    def _refresh(self) -> None:
        if (envs := self._envs) is None:
            return
        self._length = envs.episode_length(self.env_index)
        for slot, agent in enumerate(envs.env_spec.agents, self.env_index * envs.num_agents):
            total = float(envs.returns[slot])
            if total or agent in self.policies or envs.num_agents == 1:
                self._returns[agent], self._infos[agent] = total, envs.infos[slot]

    def get_state(self) -> State:
        """The seed, the agents' policies and `custom_data`. Replaying restores the rest."""
        assert self._envs is not None
        policies = [self.policies.get(agent) for agent in self._envs.env_spec.agents]
        return {"seed": self.seed, "policies": policies, "custom_data": copied(self.custom_data)}

    @classmethod
    def from_state(cls, state: State, env_index: int, mapper: Mapper, envs: EnvBatch) -> "Episode":
        """The episode that `get_state` described."""
        episode = cls(state["seed"], env_index, mapper, envs)
        mapped = zip(envs.env_spec.agents, state["policies"], strict=True)
        episode.policies = {agent: policy for agent, policy in mapped if policy is not None}
        episode.custom_data = copied(state["custom_data"])
        return episode

    def finish(self, finished_at: int) -> EpisodeSummary:
        """End the episode, and return its scores."""
        self._refresh()
        self._envs = None
        by_policy: dict[str, float] = {}
        for agent, total in self._returns.items():
            policy_id = self.module_for(agent)
            by_policy[policy_id] = by_policy.get(policy_id, 0.0) + total
        success = success_in(self._infos.values())
        return EpisodeSummary(finished_at, self._length, by_policy, self._returns, success)
