"""Several agents of one env seen at once, as a central critic reads them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rondo.envs.roster import Roster
from rondo.envs.spaces import Space
from rondo.maths.trees import Array


@dataclass(frozen=True)
class Team:
    """`members` are positions in the roster, with those of equal spaces next to each other.

    Joint columns have a row for each env and then a place for each member. Observations and
    actions are tuples with an entry for each squad: a run of members with equal spaces.
    """

    members: tuple[int, ...]
    squad_sizes: tuple[int, ...]
    groups: tuple[int, ...]  # Each squad's place in `Roster.groups`.

    @classmethod
    def of(cls, roster: Roster, members: set[int]) -> "Team":
        """The team of the agents at these positions in the roster."""
        squads: dict[int, list[int]] = {}
        for member in sorted(members):
            squads.setdefault(roster.group_of[roster.agents[member]], []).append(member)
        ordered = tuple(member for squad in squads.values() for member in squad)
        return cls(ordered, tuple(map(len, squads.values())), tuple(squads))

    @cached_property
    def squads(self) -> list[slice]:
        """The places in `members` of each run of equal spaces."""
        stops = np.cumsum(self.squad_sizes).tolist()
        return [
            slice(stop - size, stop) for stop, size in zip(stops, self.squad_sizes, strict=True)
        ]

    def spaces(self, roster: Roster) -> list[tuple[Space, Space]]:
        """The observation space and action space of each squad."""
        return [roster.spaces[roster.groups[group][0]] for group in self.groups]

    def slots(self, envs: Array, num_agents: int) -> Array:
        """The members' slots, in a row for each of these envs."""
        slots: Array = envs[:, None] * num_agents + np.array(self.members)
        return slots
