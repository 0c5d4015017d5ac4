"""Batches of envs that make up their agents' ids, under the setting `max_agents`."""

from collections.abc import Callable, Sequence
from typing import Any

from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import StepResult
from rondo.envs.multi_agent import DictBatch, MultiAgentBatch, TurnBatch
from rondo.envs.seats import NoSeat, Seating
from rondo.envs.spaces import Space
from rondo.envs.spec import AgentId, EnvSpec
from rondo.errors import EnvError

FindActions = Callable[[Any, AgentId], Space]  # An agent's action space in an env.


class _SeatedBatch(MultiAgentBatch):
    """A batch whose env spec lists seats, as in `seats.py`. Each occupant has its own episode."""

    _lists_the_living = True

    def seat_by(self, options: AgentOptions, env_spec: EnvSpec, actions_of: FindActions) -> None:
        self._limits, self._own_spec, self._actions_of = options.max_agents, env_spec, actions_of
        self._seatings: dict[int, Seating] = {}

    def _game(self, env: int) -> Seating:
        return self._seatings[env]

    def _own_id(self, env: int, agent: AgentId) -> AgentId:
        return self._seatings[env].agent_in.get(agent, agent) if env in self._seatings else agent

    def _start(self, env: int, seed: int) -> None:
        def check(agent: AgentId, seat: str) -> None:
            found, wanted = self._actions_of(self.envs[env], agent), self._own_spec.spaces[seat][1]
            if found is not wanted and found != wanted:
                raise NoSeat(
                    f"{agent!r} acts in {found}, and others of its kind in {wanted}. Give each "
                    "kind of agent a pattern of its own in max_agents"
                )

        assert self._limits is not None
        self._seatings[env] = Seating(self.envs[env], self._limits, self._lists_the_living, check)
        self._seating(env, super()._start, seed)  # type: ignore[safe-super]

    def _advance(self, env: int, actions: dict[AgentId, Any], step_result: StepResult) -> bool:
        ended, self._ended[env] = sorted(self._ended[env]), set()
        self._seatings[env].release(self._seats(ended))
        self.rewards[ended], self._first[ended] = 0.0, True
        return bool(self._seating(env, super()._advance, actions, step_result))  # type: ignore[safe-super]

    def _seating(self, env: int, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            result = method(env, *arguments)
            self._seatings[env].require_room(set(self._seats(sorted(self._alive[env]))))
        except NoSeat as refusal:
            raise self.failed(env, str(refusal)) from None
        return result

    def _seats(self, slots: list[int]) -> list[AgentId]:
        return [self.env_spec.agents[slot % self.num_agents] for slot in slots]

    def failed(self, env: int, reason: str, agents: Sequence[Any] = ()) -> EnvError:
        seats = agents or list(self._seatings[env].agent_in if env in self._seatings else ())
        return super().failed(env, reason, [self._own_id(env, seat) for seat in seats])


class SeatedDictBatch(_SeatedBatch, DictBatch):
    """A `DictBatch` whose agents are seats."""

    def _admit_returning(self, env: int, listed: set[int], flagged: set[int]) -> None:
        """Nothing to do, since an agent that comes back is given a free seat."""


class SeatedTurnBatch(_SeatedBatch, TurnBatch):
    """A `TurnBatch` whose agents are seats."""
