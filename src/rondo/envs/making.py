"""Recognising what kind of env a factory made, and batching copies of it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import gymnasium
import pettingzoo
from gymnasium import spaces

from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import EnvBatch
from rondo.envs.compiled.batch import CompiledBatch, runs_compiled
from rondo.envs.external.batch import ExternalBatch
from rondo.envs.external.env import ExternalEnv
from rondo.envs.masks import takes_arguments
from rondo.envs.multi_agent import DictBatch, MultiAgentBatch, TurnBatch
from rondo.envs.seated import SeatedDictBatch, SeatedTurnBatch
from rondo.envs.seats import seats_of
from rondo.envs.single_agent import GymnasiumBatch
from rondo.envs.spec import NOT_AGENTS, AgentId, EnvSpec, matches
from rondo.envs.tuples import TupleBatch, has_tuple_spaces, pays_each_agent
from rondo.envs.vector import VectorBatch
from rondo.errors import ConfigError, EnvError, RondoError, describe_with_place, logger


def make_batch(
    name: str,
    make: Callable[[int], Any],
    count: int,
    count_given: bool,
    options: AgentOptions | None = None,
) -> EnvBatch:
    """`count` envs from `make(vector_index)`. A vector env counts as its members; just one is
    made unless the user asked for a count."""
    options = options or AgentOptions()
    with ExitStack() as on_failure:
        envs: list[Any] = []

        def add() -> None:
            env = make(len(envs))
            if not (
                isinstance(env, ExternalEnv) or (hasattr(env, "reset") and hasattr(env, "step"))
            ):
                raise ConfigError(f"{name} made {env!r}, which is no env: it lacks reset or step.")
            if any(env is other for other in envs):
                raise ConfigError(f"{name} returned the same env twice. It must make a new one.")
            envs.append(env)
            if hasattr(env, "close"):
                on_failure.callback(env.close)

        add()
        if isinstance(envs[0], ExternalEnv):
            return _external_batch(name, envs[0], count if count_given else 1, options)
        is_tuple_of_agents = False
        with _reading_spec(name):
            may_be_multi_agent = has_tuple_spaces(envs[0]) and not _is_dict_env(_inner(envs[0]))
        if may_be_multi_agent:  # Only a step can tell. This copy takes one, and is closed.
            is_tuple_of_agents = pays_each_agent(envs.pop(), name)
            on_failure.close()
            add()
        if isinstance(envs[0], gymnasium.vector.VectorEnv):
            count = math.ceil(count / envs[0].num_envs) if count_given else 1
        while len(envs) < count:
            add()

        def batch_of(copies: list[Any]) -> EnvBatch:
            with _reading_spec(name):
                if options.max_agents is not None:
                    return _seated_batch(name, copies, options)
                if is_tuple_of_agents:
                    return TupleBatch(copies, name, options)
                return _batch_of(name, copies, options)

        batch = batch_of(envs)
        if options.pad_spaces and not isinstance(batch, MultiAgentBatch):
            raise ConfigError(f"pad_spaces needs several agents, and {name} has one.")
        if options.make_joint is not None and not isinstance(batch, MultiAgentBatch):
            raise ConfigError(
                f"Joint connectors need several agents; for {name} use env_to_module."
            )
        for other in envs[1:]:
            require_same_agents(batch.env_spec, batch_of([other]).env_spec)
        if all(map(runs_compiled, envs)):
            batch = CompiledBatch(envs, name)
        on_failure.pop_all()
        return batch


def _external_batch(name: str, env: ExternalEnv, count: int, options: AgentOptions) -> EnvBatch:
    if options.max_agents is not None:
        raise ConfigError("An ExternalEnv takes no max_agents. List all ids in its `agents`.")
    if (options.pad_spaces or options.make_joint) and len(env.env_spec(name).agents) == 1:
        raise ConfigError(f"pad_spaces and joint connectors need several agents; {name} has one.")
    if count > 1:
        logger.warning("num_envs_per_env_runner becomes 1: any number of simulators share it.")
    return ExternalBatch(env.copy(), name, options)


@contextmanager
def _reading_spec(name: str) -> Iterator[None]:
    """Raise an `EnvError` if reading an env's spaces or agents fails: they may be properties."""
    try:
        yield
    except RondoError:
        raise
    except Exception as error:
        raise EnvError(
            f"Asking {name} for its agents and spaces raised {describe_with_place(error)}"
        ) from error


def _inner(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def require_same_agents(env_spec: EnvSpec, other: EnvSpec) -> None:
    """Raise a `ConfigError` unless two copies of an env have the same agents and spaces."""
    for agent in (*env_spec.agents, *other.agents):
        if env_spec.spaces.get(agent) != other.spaces.get(agent):
            raise ConfigError(
                f"Copies of {env_spec.env_name} must have the same agents and spaces, but agent "
                f"{agent!r} has {env_spec.spaces.get(agent)} in one and {other.spaces.get(agent)} "
                "in another."
            )


def _batch_of(name: str, envs: list[Any], options: AgentOptions) -> EnvBatch:
    env = envs[0]
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorBatch(envs, name)
    if isinstance(env, pettingzoo.AECEnv):
        return TurnBatch(envs, _env_spec(name, env, turn_based=True), options)
    if isinstance(env, pettingzoo.ParallelEnv):
        return DictBatch(envs, _env_spec(name, env), options, lists_the_living=True)
    inner = _inner(env)
    if _is_dict_env(inner):
        return DictBatch(
            envs,
            _env_spec(name, env if hasattr(env, "possible_agents") else inner),
            options,
            lists_the_living=False,
        )
    for space in "observation_space", "action_space":
        if isinstance(getattr(type(inner), space, None), property):
            getattr(inner, space)  # An AttributeError inside it must not pass for a missing space.
        if getattr(env, space, None) is None:
            raise ConfigError(f"{name} has no {space}. Set it in the env's __init__.")
    return GymnasiumBatch(envs, name)


def _seated_batch(name: str, envs: list[Any], options: AgentOptions) -> EnvBatch:
    """The batch for `max_agents`. One reset finds an agent for each pattern, to read its spaces."""
    env, first = envs[0], envs[0].reset(seed=0)
    takes_turns = isinstance(env, pettingzoo.AECEnv)
    lists_the_living = takes_turns or isinstance(env, pettingzoo.ParallelEnv)
    observed = env.agents if lists_the_living else first[0]
    if not (lists_the_living or isinstance(observed, Mapping)):
        raise ConfigError(f"max_agents is for envs that give dicts by agent, and {name} does not.")
    known = [a for a in (*observed, *getattr(env, "possible_agents", ())) if a not in NOT_AGENTS]
    limits, found = options.max_agents or {}, dict[AgentId, Any]()
    kinds = {agent: next((p for p in limits if matches(p, agent)), None) for agent in known}
    for pattern, limit in limits.items():
        agent = next((a for a in known if kinds[a] == pattern), pattern.replace("*", "0"))
        pair = _spaces_of(name, env, agent, [agent])
        found |= dict.fromkeys(seats_of(pattern, limit), pair)
    env_spec = EnvSpec(name, found, takes_turns)
    batch = (
        SeatedTurnBatch(envs, env_spec, options)
        if takes_turns
        else SeatedDictBatch(envs, env_spec, options, lists_the_living)
    )
    batch.seat_by(options, env_spec, lambda game, agent: _space(game, "action", agent, [agent]))
    return batch


def _is_dict_env(env: Any) -> bool:
    if any(base.__name__ == "MultiAgentEnv" for base in type(env).__mro__):
        return True
    if any(getattr(env, sign, None) for sign in ("possible_agents", "action_spaces", "_agent_ids")):
        return True
    # A single-agent Gymnasium env may have `agents` of its own, which its spaces do not name.
    agents, actions = getattr(env, "agents", None), getattr(env, "action_space", None)
    if not isinstance(agents, list | tuple | set) or not agents:
        return False
    return not isinstance(env, gymnasium.Env) or _is_keyed_by(actions, list(agents))


def _is_keyed_by(space: Any, agents: list[Any]) -> bool:
    return isinstance(space, spaces.Dict) and all(agent in list(space.spaces) for agent in agents)


def _env_spec(name: str, env: Any, turn_based: bool = False) -> EnvSpec:
    listings = ("possible_agents", "action_spaces", "_agent_ids", "agents")
    listed = next(filter(None, (getattr(env, listing, None) for listing in listings)), None)
    if listed is None:
        raise ConfigError(
            f"{name} must list its agents' ids in `possible_agents`. "
            "If it makes them up, set .multi_agent(max_agents=...)."
        )
    agents = sorted(listed, key=str) if isinstance(listed, set | frozenset) else list(listed)
    return EnvSpec(name, {a: _spaces_of(name, env, a, agents) for a in agents}, turn_based)


def _spaces_of(name: str, env: Any, agent: AgentId, agents: list[AgentId]) -> tuple[Any, Any]:
    try:
        return _space(env, "observation", agent, agents), _space(env, "action", agent, agents)
    except Exception as error:
        cause = describe_with_place(error)
        raise EnvError(f"{name} does not give the spaces of agent {agent!r}: {cause}.") from error


def _space(env: Any, kind: str, agent: AgentId, agents: list[AgentId]) -> Any:
    if callable(shared := getattr(env, f"{kind}_space", None)):
        return shared(agent)
    getter: Any = getattr(env, f"get_{kind}_space", None)
    if callable(getter) and takes_arguments(getter, 1):
        with suppress(NotImplementedError):
            # RLlib's own getter does not look inside a plain dict of spaces.
            if isinstance(space := getter(agent), spaces.Space):
                return space
    by_agent = getattr(env, f"{kind}_spaces", None)
    if isinstance(by_agent, Mapping) and by_agent:
        return by_agent[agent]
    if isinstance(shared, dict) or _is_keyed_by(shared, agents):
        return shared[agent]  # type: ignore[index]
    if shared is None:
        raise AttributeError(f"it has no {kind}_space, {kind}_spaces or get_{kind}_space")
    return shared
