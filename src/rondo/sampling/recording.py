"""What a learner asks runners to write down for it."""

from dataclasses import dataclass

from rondo.envs.spaces import Space
from rondo.envs.team import Team


@dataclass(frozen=True)
class Recording:
    """By default, a Table of what the policy's network saw and decided.

    for_replay: `obs` is what replay stores, not what the network saw, and only actions are kept.
    central: the Table also gets `joint` rows, of this team's observations or, with a
        `state_space`, of the env's state.
    joint_for: these policies share one Table in place of their own, a row for each env step.
    named: members of that team that are read whoever drives them.
    """

    for_replay: bool = False
    central: Team | None = None
    state_space: Space | None = None
    joint_for: tuple[str, ...] = ()
    named: frozenset[int] = frozenset()
