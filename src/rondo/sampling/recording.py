"""What a learner asks runners to write down for it."""

from dataclasses import dataclass

from rondo.envs.spaces import Space
from rondo.envs.team import Team


@dataclass(frozen=True)
class Recording:
    """By default, a Table of what the policy's network saw and decided.

    split: for replay, `obs` is the input of the connector at this position, and only actions are
        kept of a decision.
    central: the Table also gets `joint` rows, of this team's observations or, with a
        `state_space`, of the env's state.
    ours, named: a member is read if one of these policies drives it, or if it is named.
    shared: `ours` share one Table in place of their own, with a row for each env step.
    """

    split: int | None = None
    central: Team | None = None
    state_space: Space | None = None
    ours: tuple[str, ...] = ()
    named: frozenset[int] = frozenset()
    shared: bool = False
