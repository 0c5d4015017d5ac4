"""The input of a central critic or a mixer: its agents, and their encoding as one vector."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from rondo.config.fields import as_list, setting
from rondo.config.settings import Settings
from rondo.connectors.flatten import FlattenObservations
from rondo.envs.spec import matches
from rondo.envs.team import Team
from rondo.errors import ConfigError, suggest
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns, map_tree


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


class JointInputSettings(CentralCriticSettings):
    """The settings of an algorithm that reads the whole game as one vector."""

    structural: ClassVar[tuple[str, ...]] = ("critic_input",)

    critic_input: Literal["auto", "state", "observations"] = setting(
        "auto",
        "training",
        "The env's state(), or the joined observations; auto takes the state if there is one and "
        "critic_agents is null.",
    )

    def check(self) -> None:
        """Refuse a state together with named agents."""
        super().check()
        if self.critic_input == "state" and self.critic_agents is not None:
            raise ConfigError("critic_agents chooses observations: unset it or critic_input.")


def team_of(spec: LearnerSpec) -> tuple[Team, frozenset[int]]:
    """The agents in the critic's input, and those of them that `critic_agents` names."""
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


class JointInput:
    """The function from joint rows to vectors of `size`: the env's state if it has a `state_space`,
    and otherwise who is present and what they observe."""

    def __init__(self, spec: LearnerSpec, team: Team) -> None:
        settings, env_spec, self._team = spec.settings, spec.mapping.env_spec, team
        wants_state = settings.critic_input != "observations" and settings.critic_agents is None
        self.state_space = space = spec.find_state_space() if wants_state else None
        if space is None and settings.critic_input == "state":
            raise ConfigError(
                f"{env_spec.env_name} has no state(). Set critic_input='observations'."
            )
        spaces = [one for one, _ in team.spaces(env_spec)] if space is None else [space]
        self._flatteners = [FlattenObservations() for _ in spaces]
        shapes = [f.output_space(s).shape for f, s in zip(self._flatteners, spaces, strict=True)]
        widths = np.array(shapes)[:, 0]
        self.size = int((widths + 1) @ team.space_group_sizes if space is None else widths[0])

    def __call__(self, joint: Columns) -> Array:
        if "state" in joint:
            return np.asarray(self._flatteners[0](joint["state"], None))
        present = joint["present"]
        parts = [present]
        for flatten, space_group, obs in zip(
            self._flatteners, self._team.space_groups, joint["obs"], strict=True
        ):
            by_agent = map_tree(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), obs)
            flat = flatten(by_agent, None) * present[:, space_group].reshape(-1, 1)
            parts.append(flat.reshape(len(present), -1))
        return np.concatenate(parts, axis=1, dtype=np.float32)
