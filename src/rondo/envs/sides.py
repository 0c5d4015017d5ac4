"""The two sides of a game."""

from collections.abc import Sequence

from rondo.envs.spec import AgentId, EnvSpec, matches
from rondo.errors import ConfigError


def two_sides(
    env_spec: EnvSpec, given: Sequence[Sequence[AgentId]] | None, asker: str
) -> list[list[AgentId]]:
    """The sides whose ids or patterns are `given`; or else the two agents, or those of the two
    prefixes of their ids.

    Raises:
        ConfigError: those are not two sides that hold every agent once.
    """
    agents = env_spec.agents
    if len(agents) == 1:
        raise ConfigError(f"{asker} needs two sides, and {env_spec.env_name} has one agent.")
    by_prefix: dict[str, list[AgentId]] = {}
    for agent in agents:
        key = str(agent) if len(agents) == 2 else str(agent).rstrip("0123456789")
        by_prefix.setdefault(key, []).append(agent)
    sides = list(by_prefix.values())
    if given:
        sides = [[a for a in agents if any(matches(p, a) for p in side)] for side in given]
    listed = [agent for side in sides for agent in side]
    if len(sides) != 2 or not all(sides) or sorted(listed, key=str) != sorted(agents, key=str):
        raise ConfigError(
            f"{asker} needs sides=[[...], [...]] that share out the agents of "
            f"{env_spec.env_name}, {agents}."
        )
    return sides
