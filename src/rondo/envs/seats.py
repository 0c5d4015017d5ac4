"""Seats: fixed agent ids that stand in for those that an env makes up as it goes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rondo.envs.spec import NOT_AGENTS, AgentId, matches


class NoSeat(ValueError):
    """An agent cannot be seated. The caller knows which env it is in, and says so."""


def seats_of(pattern: str, limit: int) -> list[str]:
    """The seats of one entry of `max_agents`, which match its pattern too. There are twice as many
    as may be alive, since those who end in a step keep theirs while others join."""
    if "*" not in pattern:
        return [pattern]
    return [pattern.replace("*", f"#{number}") for number in range(2 * limit)]


class Seating:
    """One episode of an env, seen with seats in place of its agents' ids.

    It has the env's side of PettingZoo's two interfaces and of RLlib's. An agent takes the first
    free seat of its kind when it first observes, and keeps it until `release`.

    Args:
        env: the env.
        limits: the setting `max_agents`.
        lists_the_living: whether `env.agents` says who is in the game, as in PettingZoo.
        check: called with each new agent and its seat.
    """

    def __init__(
        self,
        env: Any,
        limits: Mapping[str, int],
        lists_the_living: bool,
        check: Callable[[AgentId, str], None],
    ) -> None:
        self._env, self._limits, self._check = env, limits, check
        self._lists_the_living = lists_the_living
        self._seats = {pattern: seats_of(pattern, limit) for pattern, limit in limits.items()}
        self._seat_of: dict[AgentId, str] = {}
        self.agent_in: dict[AgentId, AgentId] = {}  # By seat.
        self._retired = set[AgentId]()  # Those that have ended, which the env may still mention.

    def _seat(self, agent: AgentId) -> str:
        if agent not in self._seat_of:
            pattern = next((p for p in self._limits if matches(p, agent)), None)
            if pattern is None:
                raise NoSeat(
                    f"{agent!r} matches none of max_agents' patterns, {list(self._limits)}"
                )
            seat = next((s for s in self._seats[pattern] if s not in self.agent_in), None)
            if seat is None:
                raise self._too_many(pattern)
            self._check(agent, seat)
            self._seat_of[agent], self.agent_in[seat] = seat, agent
        return self._seat_of[agent]

    def _too_many(self, pattern: str) -> NoSeat:
        return NoSeat(
            f"more than {self._limits[pattern]} agents like {pattern!r} are alive. Raise max_agents"
        )

    def require_room(self, alive: set[AgentId]) -> None:
        """Raise `NoSeat` if more seats of one pattern are `alive` than `max_agents` allows."""
        for pattern, seats in self._seats.items():
            if len(alive.intersection(seats)) > self._limits[pattern]:
                raise self._too_many(pattern)

    def release(self, seats: Iterable[AgentId]) -> None:
        """Free the seats of agents that have ended."""
        for seat in seats:
            del self._seat_of[agent := self.agent_in.pop(seat)]
            self._retired.add(agent)
        if self._lists_the_living:  # One that has left may come back, for a new life.
            self._retired.intersection_update(self._env.agents)

    @property
    def agents(self) -> list[AgentId]:
        """The seats of those that the env lists. In a game of turns, the mover has one."""
        if self._env.agents and hasattr(self._env, "agent_selection"):
            self._seat(self._env.agent_selection)
        return [self._seat_of[agent] for agent in self._env.agents if agent in self._seat_of]

    @property
    def agent_selection(self) -> str:
        """The mover's seat."""
        return self._seat(self._env.agent_selection)

    def last(self) -> Any:
        """The mover's observation, reward, flags and info."""
        return self._env.last()

    def observe(self, seat: AgentId) -> Any:
        """The observation of the agent in a seat."""
        return self._env.observe(self.agent_in[seat])

    def reset(self, seed: int) -> Any:
        """Reset the env, and return its results by seat."""
        return self._by_seat(self._env.reset(seed=seed))

    def step(self, actions: Any) -> Any:
        """Step the env with the mover's action, or with actions by seat."""
        if hasattr(self._env, "agent_selection"):
            return self._env.step(actions)
        return self._by_seat(self._env.step({self.agent_in[s]: a for s, a in actions.items()}))

    def _by_seat(self, result: Any) -> Any:
        if not isinstance(result, tuple | list) or not all(isinstance(r, Mapping) for r in result):
            return result  # Malformed, which the batch will report.
        for agent in self._env.agents if self._lists_the_living else result[0]:
            is_new = agent not in NOT_AGENTS and agent not in self._retired
            if is_new and not any(flags.get(agent) for flags in result[2:4]):
                self._seat(agent)
        keys = self._seat_of | {key: key for key in NOT_AGENTS}
        return [{keys[a]: value for a, value in part.items() if a in keys} for part in result]
