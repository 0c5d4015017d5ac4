"""What a learner asks runners to record for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rondo.envs.spaces import Space
from rondo.envs.team import Team
from rondo.experience.table import Table
from rondo.maths.trees import State


@dataclass(frozen=True)
class DataSpec:
    """The data that a learner asks for: by default, a Table of what its network saw and decided.

    split: for replay, `obs` is the input of the connector at this position, and only actions are
        kept of a decision.
    central: the Table also gets `joint` rows, of this team's observations or, with a
        `state_space`, of the env's state.
    policy_ids, extra_agents: a member is read if one of these policies drives it, or if it is one
        of those agents.
    uses_dataset_actions: the actions are a dataset's, not the policy's.
    shared: `policy_ids` share one Table in place of their own, with a row for each env step.
    memory_size: that Table gets each member's recurrent state, padded to this size.
    own_rewards_only: it gets zeros for the rewards of members that are not the learner's.
    next_obs: the Table gets a column `next_obs`, with the observation that each action led to, in
        the form of `obs`. At a termination it is the env's last one, or the row's if there is none.
    info_keys: it gets a column `infos`, with these entries of the info that came with that one.
        All are float32.
    """

    split: int | None = None
    central: Team | None = None
    state_space: Space | None = None
    policy_ids: tuple[str, ...] = ()
    extra_agents: frozenset[int] = frozenset()
    shared: bool = False
    uses_dataset_actions: bool = False
    next_obs: bool = False
    info_keys: tuple[str, ...] = ()
    memory_size: int = 0
    own_rewards_only: bool = False


class RunnerPostprocessor(Protocol):
    """A function of a table that runs where it was sampled, so that only its result travels."""

    def __call__(self, table: Table, lifetime_steps: int) -> Any:
        """What is sent in place of `table`."""

    def take_timers(self) -> dict[str, float]:
        """Seconds spent since the last call, by name."""

    def get_state(self) -> State:
        """Whatever an exact resume needs."""

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""


MakePostprocessor = Callable[[Any], RunnerPostprocessor]  # From the runner's copy of the policy.
