"""Several agents of one env seen at once, as a central critic reads them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rondo.envs.spaces import Space
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import Array


@dataclass(frozen=True)
class Team:
    """A set of agents. `members` are their positions in the env spec, grouped by equal spaces.

    Joint columns have a row for each env and then a place for each member. Observations and
    actions are tuples with an entry for each space group: members with equal spaces.
    """

    members: tuple[int, ...]
    space_group_sizes: tuple[int, ...]
    groups: tuple[int, ...]  # Each space group's place in `EnvSpec.groups`.

    @classmethod
    def of(cls, env_spec: EnvSpec, members: set[int]) -> "Team":
        """The team of the agents at these positions in the env spec."""
        space_groups: dict[int, list[int]] = {}
        for member in sorted(members):
            space_groups.setdefault(env_spec.group_of[env_spec.agents[member]], []).append(member)
        ordered = tuple(member for space_group in space_groups.values() for member in space_group)
        return cls(ordered, tuple(map(len, space_groups.values())), tuple(space_groups))

    @cached_property
    def space_groups(self) -> list[slice]:
        """The places in `members` of each run of equal spaces."""
        stops = np.cumsum(self.space_group_sizes).tolist()
        return [
            slice(stop - size, stop)
            for stop, size in zip(stops, self.space_group_sizes, strict=True)
        ]

    def spaces(self, env_spec: EnvSpec) -> list[tuple[Space, Space]]:
        """The observation space and action space of each space group."""
        return [env_spec.spaces[env_spec.groups[group][0]] for group in self.groups]

    def slots(self, envs: Array, num_agents: int) -> Array:
        """The members' slots, in a row for each of these envs."""
        slots: Array = envs[:, None] * num_agents + np.array(self.members)
        return slots
