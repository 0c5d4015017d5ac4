"""Which agents a central critic reads."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from rondo.config.fields import as_list, setting
from rondo.config.settings import Settings
from rondo.envs.team import Team
from rondo.errors import ConfigError, suggest
from rondo.learning.spec import LearnerSpec
from rondo.sampling.mapping import matches


def _patterns(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else as_list(value)


class CentralCriticSettings(Settings):
    """The settings of an algorithm whose critic reads several agents."""

    structural: ClassVar[tuple[str, ...]] = ("critic_agents",)

    critic_agents: Annotated[list[Any], BeforeValidator(_patterns)] | None = setting(
        None,
        "training",
        "Ids or patterns of the agents that the critic reads besides its learner's own.",
        also_in="multi_agent",
    )


def team_of(spec: LearnerSpec) -> tuple[Team, frozenset[int]]:
    """The agents that the critic has places for, and those of them that `critic_agents` names."""
    mapping = spec.mapping
    env_spec, named = mapping.env_spec, set[int]()
    for pattern in spec.settings.critic_agents or ():
        found = {index for index, agent in enumerate(env_spec.agents) if matches(pattern, agent)}
        if not found:
            raise ConfigError(
                f"critic_agents names {pattern!r}, which is no agent of {env_spec.env_name}. "
                + suggest(pattern, env_spec.agents)
            )
        named |= found
    trained = {index for policy_id in spec.teammates for index in mapping.candidates(policy_id)}
    return Team.of(env_spec, trained | named), frozenset(named)
