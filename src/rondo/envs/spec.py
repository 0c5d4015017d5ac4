"""Who plays in an env, and in which spaces."""

from collections.abc import Hashable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeAlias

from rondo.envs.spaces import Space, check_supported, with_stand_ins

AgentId: TypeAlias = Hashable
SOLE_AGENT = "default_agent"
ALL = "__all__"
NOT_AGENTS = (ALL, "__common__")  # Keys in the dicts of RLlib's envs.


def matches(pattern: Any, agent: AgentId) -> bool:
    """Whether an id or a glob pattern covers the agent."""
    return bool(pattern == agent) or (
        isinstance(pattern, str) and (pattern == str(agent) or fnmatchcase(str(agent), pattern))
    )


@dataclass(frozen=True)
class EnvSpec:
    """Every agent that may ever appear, with its observation space and action space."""

    env_name: str
    spaces: dict[AgentId, tuple[Space, Space]]
    turn_based: bool = False
    raw_spaces: dict[AgentId, Space] | None = None  # Of observations before joint connectors.
    max_open_episodes: int | None = None  # For simulators that call in: the limit of each runner.

    def __post_init__(self) -> None:
        for agent, (observations, actions) in self.spaces.items():
            owner = self.env_name if agent == SOLE_AGENT else f"{agent!r} in {self.env_name}"
            observations = with_stand_ins(observations)
            self.spaces[agent] = observations, actions
            check_supported(observations, f"The observation space of {owner}")
            check_supported(actions, f"The action space of {owner}")

    @property
    def is_external(self) -> bool:
        """Whether simulators call in, so that Rondo can neither reset nor step the env."""
        return self.max_open_episodes is not None

    @cached_property
    def agents(self) -> list[AgentId]:
        """The agents' ids, in the env's order."""
        return list(self.spaces)

    @cached_property
    def groups(self) -> list[list[AgentId]]:
        """The agents, split into those with equal spaces."""
        groups: list[list[AgentId]] = []
        for agent, spaces in self.spaces.items():
            for group in groups:
                if self.spaces[group[0]] == spaces:
                    group.append(agent)
                    break
            else:
                groups.append([agent])
        return groups

    @cached_property
    def group_of(self) -> dict[AgentId, int]:
        """Each agent's place in `groups`."""
        return {agent: index for index, group in enumerate(self.groups) for agent in group}
