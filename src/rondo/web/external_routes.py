"""The routes that simulators call, named after the methods of RLlib's `PolicyClient`."""

from typing import Any

from fastapi import FastAPI, Request

from rondo.envs.spec import AgentId
from rondo.web.external_episodes import OpenEpisodes
from rondo.web.external_reports import Call, End, GetAction, LogAction, Start
from rondo.web.routes import add_route, new_app, parse, read_bytes
from rondo.web.schemas import Schema, body_schema, object_schema, space_schema


def external_app(episodes: OpenEpisodes) -> FastAPI:
    """The app of one runner."""

    async def start_episode(request: Request) -> Any:
        """Open an episode."""
        return episodes.start(parse(Start, await read_bytes(request) or b"{}"))

    async def get_action(request: Request) -> Any:
        """The action for an observation. It waits while the trainer updates or saves."""
        return await episodes.call(parse(GetAction, await read_bytes(request)))

    async def log_action(request: Request) -> Any:
        """Record an action that the simulator chose. The policy acts for any other agents."""
        return await episodes.call(parse(LogAction, await read_bytes(request)))

    async def log_returns(request: Request) -> Any:
        """Add to the reward of the last action."""
        return await episodes.call(parse(Call, await read_bytes(request)))

    async def end_episode(request: Request) -> Any:
        """End an episode."""
        return await episodes.call(parse(End, await read_bytes(request)))

    async def status(request: Request) -> Any:
        """The number of open episodes."""
        return {"open_episodes": len(episodes)}

    def by_agent(schemas: dict[AgentId, Schema]) -> Schema:
        if episodes.reader.is_single:
            return schemas.popitem()[1]
        named = {str(agent): schema for agent, schema in schemas.items()}
        return object_schema(named, optional=named)

    pairs = episodes.env_spec.spaces
    obs, action = (by_agent({a: space_schema(pairs[a][n]) for a in pairs}) for n in (0, 1))
    answer, named = object_schema({"action": action}), {"episode_id": {"type": "string"}}
    app = new_app("Rondo trainer", "Simulators call these routes, and the run learns from them.")
    add_route(app, "/start_episode", start_episode, body_schema(Start), object_schema(named))
    add_route(app, "/get_action", get_action, body_schema(GetAction, obs=obs), answer)
    add_route(
        app, "/log_action", log_action, body_schema(LogAction, obs=obs, action=action), answer
    )
    add_route(app, "/log_returns", log_returns, body_schema(Call))
    add_route(app, "/end_episode", end_episode, body_schema(End, obs=obs))
    add_route(app, "/status", status)
    return app
