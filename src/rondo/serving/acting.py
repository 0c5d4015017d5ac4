"""The routes `/act` and `/reward`."""

from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Request
from pydantic import Field

from rondo.policy.neural import NeuralPolicy
from rondo.serving.decision_log import Decision, DecisionLog
from rondo.serving.models import Models
from rondo.web.guard import Refusal
from rondo.web.routes import Body, Name, Reward, add_route, parse, read_bytes
from rondo.web.schemas import (
    Schema,
    any_of,
    as_json,
    body_schema,
    object_schema,
    row_schema,
    space_schema,
    values_schema,
    with_own_keys,
)


class Act(Body):
    """One observation, and what the policy needs to know of the episode so far."""

    obs: Annotated[Any, Field(description="A raw observation.")]
    state: Annotated[
        dict[str, Any] | None, Field(description="The last answer's; none to start an episode.")
    ] = None
    reward: Annotated[Reward | None, Field(description="What the last action earned.")] = None
    info: Annotated[dict[str, Any] | None, Field(description="It may hold an action_mask.")] = None
    explore: Annotated[bool | None, Field(description="Whether to sample the action.")] = None
    policy: Annotated[str | None, Field(description="Needed if there are several.")] = None
    agent: Annotated[str | int | None, Field(description="If a connector reads who acts.")] = None
    episode: Annotated[Name | None, Field(description="With --log: the row's episode.")] = None


class Earned(Body):
    """What a logged decision earned."""

    id: Annotated[Name, Field(description="From the answer of /act.")]
    reward: Reward
    truncated: Annotated[bool, Field(description="Whether the episode was cut off here.")] = False


def loggable(policy: NeuralPolicy, logp: float | None, explore: bool) -> float | None:
    """The log-probability to log: none for a greedy Box action, which has no comparable density."""
    return logp if explore or not policy.layout.num_values else None


def _schemas(policy: NeuralPolicy) -> tuple[Schema, Schema]:
    if (form := policy.data_form) and form.translates:
        return row_schema(form.obs), values_schema(form.actions)
    return space_schema(policy.observation_space), space_schema(policy.action_space)


def add_acting_routes(
    app: FastAPI, models: Models, log: DecisionLog | None, explores: bool
) -> None:
    """Add `/act`, and with a log `/reward`. `explores` is for requests that do not say."""

    async def act(request: Request) -> Any:
        """The action for one observation. Pass each answer's `state` back with the next step."""
        body = parse(Act, await read_bytes(request))
        policy, state = models.get(body.policy), body.state
        agents = {} if body.agent is None else {str(one): one for one in policy.agent_ids}
        actor = policy.actor(agents.get(str(body.agent), body.agent))
        after = None if state is None else state.pop("after", None)
        if state or (state is not None and (after is None or policy.has_memory)):
            actor.set_state(state)
        if log is None and body.episode is not None:
            raise Refusal(422, "'episode' is for the log, and this server has no --log.")
        if log is not None and after is None and body.reward:
            raise Refusal(
                422,
                "The log cannot tell which decision earned this reward. Send that decision's "
                "'state' with it, or post it to /reward with the decision's 'id'.",
            )
        explore = explores if body.explore is None else body.explore
        with np.errstate(over="ignore", invalid="ignore"):
            obs = with_own_keys(policy.observation_space, body.obs)
            seen = actor.as_batch(obs, body.reward or 0.0, body.info)
            action, logp = actor.step_on(seen, explore)
        state = actor.get_state() if policy.has_memory else None
        answer = {"action": as_json(action), "logp": logp, "state": state}
        if log is not None:
            decision = Decision(
                seen, action, loggable(policy, logp, explore), models.loaded.version
            )
            after = None if after is None else str(after)
            decision_id = log.add(policy, decision, body.episode, after, body.reward)
            answer |= {"id": decision_id, "state": (state or {}) | {"after": decision_id}}
        return answer

    async def reward(request: Request) -> Any:
        """Write what a decision earned into the log, in place of any earlier reward of its."""
        body = parse(Earned, await read_bytes(request))
        if log is None:
            raise Refusal(409, "This server keeps no log. Start it with --log FILE.")
        log.reward(body.id, body.reward, body.truncated)
        return {}

    policies = models.loaded.policies
    bodies, actions = [], []
    for name, policy in policies.items():
        obs, action = _schemas(policy)
        named: Schema = {"title": name, "required": ["obs", "policy"][: len(policies)]}
        bodies.append(body_schema(Act, obs=obs, policy={"enum": [name]}) | named)
        actions.append(action)
    answer = {
        "action": any_of(actions),
        "logp": {"type": ["number", "null"]},
        "state": {"type": ["object", "null"]},
    }
    answer |= {} if log is None else {"id": {"type": "string"}}
    add_route(app, "/act", act, any_of(bodies), object_schema(answer))
    add_route(app, "/reward", reward, body_schema(Earned))
