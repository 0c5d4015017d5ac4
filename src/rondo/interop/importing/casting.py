"""Which agents a policy played. RLlib keeps that only as a function, which is never run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rondo.envs.spaces import same_form
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError, IncompatibleError, suggest
from rondo.interop.importing.modules import Module
from rondo.interop.importing.pickles import Stub
from rondo.interop.importing.pipelines import Pipelines, Player


def returns_its_argument(function: Any) -> bool:
    """Whether it is `lambda agent_id, ...: agent_id`. Bytecode differs between Pythons, but code
    with no name, constant, default or closure has nothing else from which to make a policy id."""
    if not (isinstance(function, Stub) and function.name == "_make_function"):
        return False
    match function.args:
        case (Stub(args=tuple(fields)), _, _, None, None):
            return [field for field in fields if isinstance(field, tuple)][:2] in (
                [(None,), ()],
                [(), ()],
            )
    return False


def players_of(
    policy_id: str, module: Module, pipelines: Pipelines, named: Sequence[AgentId]
) -> dict[AgentId, Player]:
    """The `named` agents; or, with none named, all those that the module could have played."""

    def fits(player: Player) -> bool:
        same_inputs = player.width == module.observations.shape[0]
        return same_inputs and same_form(player.actions, module.actions)

    players: dict[AgentId, Player] = {}
    if named or len(pipelines.agents) == 1:
        by_name = {str(agent): agent for agent in pipelines.agents}
        for name in map(str, named or pipelines.agents):
            if name not in by_name:
                raise ConfigError(f"The env had no agent {name!r}. {suggest(name, by_name)}")
            player = players[by_name[name]] = pipelines.player(by_name[name])
            if not fits(player):
                raise IncompatibleError(
                    f"It cannot have played {name!r}, which observes {player.observations} and "
                    f"acts in {player.actions}: it reads {module.observations}, and acts in "
                    f"{module.actions}."
                )
    else:
        for agent in pipelines.agents:
            with suppress(IncompatibleError):  # That agent may be another policy's.
                if fits(player := pipelines.player(agent)):
                    players[agent] = player

    first = next(iter(players.values()), None)
    if first is None or not all(
        same_form(player.observations, first.observations)
        and (player.actions, player.steps) == (first.actions, first.steps)
        for player in players.values()
    ):
        raise IncompatibleError(
            f"Of the agents {list(players) or pipelines.agents}, it is not clear whose spaces are "
            f"this policy's. Name one or more that share theirs: {agents_option(policy_id)}."
        )
    return players


def agents_option(policy_id: str) -> str:
    return f"--agents {policy_id}=AGENT (in Python, agents={{{policy_id!r}: [AGENT]}})"
