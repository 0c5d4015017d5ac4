"""The requests of simulators, and the checks that keep a bad one away from the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from rondo.envs.external.batch import ByAgent
from rondo.envs.spaces import checked_mask_rows, num_options, space_tree, stack, write
from rondo.envs.spec import SOLE_AGENT, AgentId, EnvSpec
from rondo.errors import suggest
from rondo.maths.trees import leaves
from rondo.networks.actions import ActionLayout
from rondo.web.guard import Refusal
from rondo.web.routes import Body, Name, Reward
from rondo.web.schemas import SpaceReader


class Start(Body):
    """A new episode."""

    episode_id: Annotated[Name | None, Field(description="By default, a random one.")] = None
    training_enabled: Annotated[bool, Field(description="If not, actions are greedy.")] = True
    resumed: Annotated[bool, Field(description="Whether it began before a restart.")] = False


class Call(Body):
    """A request within an episode."""

    episode_id: Name
    seq: Annotated[int | None, Field(description="It rises with each new request.")] = None
    reward: Annotated[
        Reward | dict[str, Reward] | None, Field(description="Added to the last action's reward.")
    ] = None
    info: Annotated[dict[str, Any] | None, Field(description="It may hold an action_mask.")] = None
    done: Annotated[dict[str, bool], Field(description="The agents that have terminated.")] = {}


class GetAction(Call):
    """An observation that needs an action."""

    obs: Any


class LogAction(GetAction):
    """An observation, and the action that the simulator chose for it."""

    action: Any


class End(Call):
    """The end of an episode."""

    obs: Annotated[Any, Field(description="The last one, to bootstrap a truncation from.")] = None
    truncated: bool = False


@dataclass(frozen=True)
class Needs:
    """What a run's policies and learners ask of simulators.

    acts_together: every living agent must act on every step.
    info_keys: the entries of `info` that must come with each action's outcome, by agent.
    refuses_actions: why simulators cannot choose their own actions, if they cannot.
    """

    acts_together: bool = False
    info_keys: tuple[str, ...] = ()
    refuses_actions: str | None = None


class CallReader:
    """A reader of the parts of a request. With several agents, each part is an object by agent."""

    def __init__(self, env_spec: EnvSpec) -> None:
        self.is_single = env_spec.agents == [SOLE_AGENT]
        self._agents = {str(agent): agent for agent in env_spec.agents}
        self._observations = {a: SpaceReader(pair[0]) for a, pair in env_spec.spaces.items()}
        self._actions = {a: SpaceReader(pair[1]) for a, pair in env_spec.spaces.items()}
        self._options = {a: num_options(pair[1]) for a, pair in env_spec.spaces.items()}
        self._info_shapes: dict[str, tuple[int, ...]] = {}

    def _by_agent(self, value: Any, key: str) -> ByAgent:
        if value is None or self.is_single:
            return {} if value is None else {SOLE_AGENT: value}
        if not isinstance(value, dict):
            raise Refusal(422, f"{key!r} must be an object by agent: {list(self._agents)}.")
        if unknown := value.keys() - self._agents.keys():
            name = next(iter(unknown))
            advice = suggest(name[:50], self._agents)
            raise Refusal(422, f"{key!r} has {name!r}, which is no agent. {advice}")
        return {self._agents[name]: entry for name, entry in value.items()}

    def _name(self, key: str, agent: AgentId) -> str:
        return repr(key) if self.is_single else f"{key!r} of agent {agent!r}"

    def observations(self, value: Any) -> ByAgent:
        """The observations by agent, as members of their spaces."""
        found = {}
        for agent, entry in self._by_agent(value, "obs").items():
            obs = found[agent] = self._observations[agent].read(entry, self._name("obs", agent))
            if isinstance(obs, dict) and "action_mask" in obs:
                checked_mask_rows(obs["action_mask"], 1, self._options[agent])
        return found

    def actions(self, value: Any) -> ByAgent:
        """The actions by agent, as members of their spaces and within their bounds."""
        found = {}
        for agent, entry in self._by_agent(value, "action").items():
            reader, name = self._actions[agent], self._name("action", agent)
            found[agent] = reader.read(entry, name)
            for leaf, part in zip(
                leaves(space_tree(reader.space)), leaves(found[agent]), strict=True
            ):
                if isinstance(leaf, spaces.Box) and ((part < leaf.low) | (part > leaf.high)).any():
                    raise Refusal(422, f"{name} lies outside the bounds of {leaf}.")
        return found

    def require_allowed(self, action: Any, obs: Any, info: Any, agent: AgentId) -> None:
        """Refuse an action that the mask in its observation or its info forbids."""
        holders = [part for part in (obs, info) if isinstance(part, dict) and "action_mask" in part]
        if holders:
            layout = ActionLayout(self._actions[agent].space)
            encoded = layout.encode(layout.flatten(stack(layout.space, [action])))
            taken = encoded[:, : layout.num_logits]
            if (taken > layout.usable_mask(checked_mask_rows(holders[0]["action_mask"], 1))).any():
                raise Refusal(422, f"The action_mask forbids the {self._name('action', agent)}.")

    def rewards(self, value: Any) -> ByAgent:
        """The rewards by agent."""
        if self.is_single and isinstance(value, dict):
            raise Refusal(422, "'reward' must be a number, since this env has one agent.")
        return self._by_agent(value, "reward")

    def infos(self, value: Any) -> ByAgent:
        """The info dicts by agent, with any `action_mask` checked and made an array."""
        infos = self._by_agent(value, "info")
        for agent, info in infos.items():
            if not isinstance(info, dict):
                raise Refusal(422, f"{self._name('info', agent)} must be an object.")
            if "action_mask" in info:
                info = infos[agent] = dict(info)
                mask = checked_mask_rows(info["action_mask"], 1, self._options[agent])
                info["action_mask"] = mask[0]
        return infos

    def done(self, flags: Mapping[str, bool]) -> set[AgentId]:
        """The agents whose flag is set. RLlib's "__all__" adds nothing to `end_episode`."""
        flags = {name: flag for name, flag in flags.items() if name != "__all__"}
        if flags and self.is_single:
            raise Refusal(422, "'done' is for several agents. To end an episode, call end_episode.")
        return {agent for agent, flag in self._by_agent(flags or None, "done").items() if flag}

    def require_entries(self, info: dict[str, Any], keys: tuple[str, ...], agent: AgentId) -> None:
        """Make the entries that a learner reads into arrays, whose shapes never change."""
        for key in keys:
            name = f"{key!r} in {self._name('info', agent)}"
            if key not in info:
                raise Refusal(422, f"The learner reads {name}. Give it after every action.")
            try:
                shape = self._info_shapes.get(key) or np.shape(info[key])
            except ValueError:
                raise Refusal(422, f"{name} has a ragged shape.") from None
            entry = np.zeros((1, *self._info_shapes.get(key, shape)), np.float32)
            with np.errstate(over="ignore"):
                write(entry, 0, info[key], name)
            if not np.isfinite(entry).all():
                raise Refusal(422, f"{name} is not finite (NaN or infinity).")
            info[key], self._info_shapes[key] = entry[0], entry.shape[1:]
