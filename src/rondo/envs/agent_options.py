"""The settings that change which agents and spaces a run sees in an env."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rondo.envs.padding import SpacePadding
from rondo.envs.spaces import Space
from rondo.envs.spec import AgentId, EnvSpec, matches
from rondo.errors import ConfigError, suggest


@dataclass(frozen=True)
class AgentOptions:
    """`max_agents`, `pad_spaces` and the joint connectors, in the order in which they apply."""

    max_agents: Mapping[str, int] | None = None
    pad_spaces: bool | Sequence[Any] = False
    make_joint: Callable[[dict[AgentId, Space]], Any] | None = None  # Builds the connectors.

    def padding_for(self, env_spec: EnvSpec) -> SpacePadding | None:
        """The padding of the agents that `pad_spaces` names, if it names any."""
        patterns = ["*"] if self.pad_spaces is True else self.pad_spaces or []
        for pattern in patterns:
            if not any(matches(pattern, agent) for agent in env_spec.agents):
                raise ConfigError(
                    f"pad_spaces names {pattern!r}, which is no agent of {env_spec.env_name}. "
                    + suggest(pattern, env_spec.agents)
                )
        named = [a for a in env_spec.agents if any(matches(pattern, a) for pattern in patterns)]
        return SpacePadding({agent: env_spec.spaces[agent] for agent in named}) if named else None
