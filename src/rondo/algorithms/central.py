"""Which agents a central critic reads."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from rondo.config.fields import as_list, setting
from rondo.config.settings import Settings
from rondo.envs.team import Team
from rondo.errors import ConfigError, suggest
from rondo.sampling.mapping import matches

if TYPE_CHECKING:
    from rondo.algorithms.learner import Assignment


def _patterns(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else as_list(value)


class CentralCriticSettings(Settings):
    critic_agents: Annotated[list[Any], BeforeValidator(_patterns)] | None = setting(
        None,
        "training",
        "Ids or patterns of the agents that the critic reads besides its learner's own.",
        also_in="multi_agent",
    )


def team_of(assignment: "Assignment") -> tuple[Team, frozenset[int]]:
    """The agents that the critic has places for, and those of them that `critic_agents` names."""
    mapping = assignment.mapping
    roster, named = mapping.roster, set[int]()
    for pattern in assignment.settings.critic_agents or ():
        found = {index for index, agent in enumerate(roster.agents) if matches(pattern, agent)}
        if not found:
            raise ConfigError(
                f"critic_agents names {pattern!r}, which is no agent of {roster.env_name}. "
                + suggest(pattern, roster.agents)
            )
        named |= found
    own = {index for policy_id in assignment.teammates for index in mapping.candidates(policy_id)}
    return Team.of(roster, own | named), frozenset(named)
