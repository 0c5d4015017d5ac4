"""PettingZoo's parallel and turn-based envs, and RLlib-style dict envs."""

import copy
import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import EnvBatch, Observations, StepResult
from rondo.envs.masks import find_mask_method, takes_arguments
from rondo.envs.spaces import SpaceMismatch, split, stack
from rondo.envs.spec import ALL, NOT_AGENTS, AgentId, EnvSpec
from rondo.errors import RondoError, suggest
from rondo.maths.trees import Array

_DICTS = (dict, Mapping)  # The first is the usual one, and far quicker to test.


class MultiAgentBatch(EnvBatch):
    """Copies of an env with several agents. An agent joins with its first observation and, once
    ended, gets no more actions or rewards."""

    def __init__(self, envs: list[Any], env_spec: EnvSpec, options: AgentOptions) -> None:
        self.joint, self._padding = None, options.padding_for(env_spec)
        if (padding := self._padding) is not None:
            common = padding.observation_space, padding.action_space
            padded = env_spec.spaces | dict.fromkeys(padding.own_spaces, common)
            env_spec = dataclasses.replace(env_spec, spaces=padded)
        if options.make_joint is not None:
            raw = {agent: observations for agent, (observations, _) in env_spec.spaces.items()}
            self.joint = options.make_joint(raw)
            spaces = {a: (self.joint.output_spaces[a], env_spec.spaces[a][1]) for a in raw}
            env_spec = dataclasses.replace(env_spec, spaces=spaces, raw_spaces=raw)
        super().__init__(envs, env_spec, len(envs))
        self._raw: list[Any] = [None] * self.num_slots
        self._index = {agent: index for index, agent in enumerate(env_spec.agents)}
        self._alive: list[set[int]] = [set() for _ in envs]
        self._ended: list[set[int]] = [set() for _ in envs]
        self._to_act: list[dict[AgentId, int]] = [{} for _ in envs]

    def _game(self, env: int) -> Any:
        """The object that is reset and stepped, whose agents are those of the env spec."""
        return self.envs[env]

    def _own_id(self, env: int, agent: AgentId) -> AgentId:
        """The id by which the env itself knows an agent of the env spec."""
        return agent

    @abstractmethod
    def _start(self, env: int, seed: int) -> None: ...

    @abstractmethod
    def _advance(self, env: int, actions: dict[AgentId, Any], step_result: StepResult) -> bool:
        """Step one env, and say whether its episode is over."""

    def reset(self, env: int, seed: int) -> None:
        self._begin(env)
        self._alive[env], self._ended[env], self._to_act[env] = set(), set(), {}
        try:
            self._start(env, seed)
        except RondoError:
            raise
        except Exception as error:
            raise self.raised(env, "reset", error) from error
        if not self._to_act[env]:
            raise self.failed(env, "reset() gave no agent an observation to act on")

    def step(self, actions: Sequence[Any], envs: Sequence[int] | None = None) -> StepResult:
        self.steps += 1
        self.unobserved_ends.clear()
        envs = range(self.num_envs) if envs is None else envs
        step_result = StepResult(len(envs), [], [], [])
        acting = [slot for env in envs for slot in self._to_act[env].values()]
        self.rewards[acting] = 0.0
        self._first[acting] = False
        for env in envs:
            played = {agent: actions[slot] for agent, slot in self._to_act[env].items()}
            self._to_act[env] = {}
            if (padding := self._padding) is not None:
                for agent in played.keys() & padding.own_spaces.keys():
                    played[agent] = padding.action(agent, played[agent])
            try:
                if self._advance(env, played, step_result):
                    self._to_act[env] = {}
                    step_result.finished.append(env)
            except RondoError:
                raise
            except Exception as error:
                raise self.raised(env, "step", error) from error
        return step_result

    def pending_observations(self) -> list[Observations]:
        slots = sorted(slot for agents in self._to_act for slot in agents.values())
        return self.final_observations(np.array(slots, np.int64))

    def _slot(self, env: int, agent: AgentId) -> int:
        if (index := self._index.get(agent)) is None:
            raise self.failed(
                env,
                "this agent is not in `possible_agents`, which must list all that may ever join. "
                "If the env makes ids up, set .multi_agent(max_agents=...). "
                + suggest(agent, self._index).rstrip("."),
                [agent],
            )
        return env * self.num_agents + index

    def _padded(self, slot: int, obs: Any, info: Any) -> tuple[Any, Any]:
        agent = self.env_spec.agents[slot % self.num_agents]
        if self._padding is None or agent not in self._padding.own_spaces:
            return obs, info
        try:
            padded, noted = self._padding.observe(agent, obs, info)
        except SpaceMismatch as mismatch:
            raise self.broke_contract(slot, str(mismatch)) from None
        has_mask = any(isinstance(part, _DICTS) and "action_mask" in part for part in (obs, info))
        return padded, info if self._asks_for_masks and not has_mask else noted

    def _store_observations(
        self, env: int, seen: dict[int, tuple[Any, Any]], others: dict[int, Any]
    ) -> None:
        """Store observations and infos by slot. Joint connectors also get those in `others`."""
        if self._padding is not None:
            seen = {slot: self._padded(slot, *pair) for slot, pair in seen.items()}
        if self.joint is not None and seen:
            agents, base = self.env_spec.agents, env * self.num_agents
            spaces = self.joint.input_spaces
            for slot, obs in (others | {slot: obs for slot, (obs, _) in seen.items()}).items():
                space = spaces[agents[slot - base]]
                try:
                    self._raw[slot] = split(space, stack(space, [obs]))[0]
                except SpaceMismatch as mismatch:
                    raise self.broke_contract(slot, str(mismatch)) from None
            raw = {agents[slot - base]: self._raw[slot] for slot in sorted(others | seen)}
            joined = self.joint(copy.deepcopy(raw), env, self.episode_length(env) == 0)
            for slot, (obs, info) in seen.items():
                if isinstance(obs, Mapping) and "action_mask" in obs:
                    info = {**(info or {}), "action_mask": obs["action_mask"]}
                seen[slot] = joined[agents[slot - base]], info
        for slot, (obs, info) in seen.items():
            self._store_observation(slot, obs, info)

    def _read(self, group: int, slots: Array) -> Observations:
        seen = super()._read(group, slots)
        if self.joint is not None:
            seen.raw = [self._raw[slot] for slot in slots.tolist()]
        return seen

    def _has_mask_method(self) -> bool:
        method = find_mask_method(self.envs[0])
        self._masks_take_agent = method is not None and not takes_arguments(method, 0)
        return method is not None

    def _masks_from(self, env: int) -> Mapping[int, Any]:
        method, to_act = find_mask_method(self.envs[env]), self._to_act[env]
        if method is None or not to_act:
            return {}
        ask = method if self._masks_take_agent else self._masks_by_agent(env, method()).get
        masks = {agent: ask(self._own_id(env, agent)) for agent in to_act}
        if (padding := self._padding) is not None:
            for agent in masks.keys() & padding.own_spaces.keys():
                masks[agent] = padding.mask(agent, masks[agent])
        return {slot: masks[agent] for agent, slot in to_act.items()}

    def _masks_by_agent(self, env: int, masks: Any) -> Mapping[AgentId, Any]:
        if isinstance(masks, Mapping) and any(self._own_id(env, a) in masks for a in self._index):
            return masks
        if len(self._to_act[env]) == 1:  # In a turn-based game, it is the acting agent's.
            return {self._own_id(env, agent): masks for agent in self._to_act[env]}
        raise self.failed(env, "action_masks() must take an agent, or give a dict by agent")

    def _add_reward(self, slot: int, reward: Any) -> None:
        if reward := self._reward(slot, reward):
            self.rewards[slot] += reward
            self.returns[slot] += reward

    def _call_to_act(self, env: int, agent: AgentId, slot: int) -> None:
        self._alive[env].add(slot)
        self._to_act[env][agent] = slot

    def _end(self, env: int, slot: int, terminated: bool, step_result: StepResult) -> None:
        self._ended[env].add(slot)
        if slot in self._alive[env]:
            self._alive[env].remove(slot)
            (step_result.terminated if terminated else step_result.truncated).append(slot)


class DictBatch(MultiAgentBatch):
    """Envs whose steps return dicts by agent.

    In RLlib's style, those who observe act next, and "__all__" ends the episode. In PettingZoo's,
    those in `env.agents` act, and the episode ends with the last of them.
    """

    def __init__(
        self, envs: list[Any], env_spec: EnvSpec, options: AgentOptions, lists_the_living: bool
    ) -> None:
        super().__init__(envs, env_spec, options)
        self._lists_the_living = lists_the_living
        self._allows_none = not lists_the_living  # As a reward, in RLlib's style.
        self._departed: list[set[int]] = [set() for _ in envs]

    def _start(self, env: int, seed: int) -> None:
        self._departed[env] = set()
        obs, infos = self._unpack_reset(env, self._game(env).reset(seed=seed))
        self._require_dicts(env, observations=obs, infos=infos)
        self._observe(env, obs, infos, done=set())

    def _advance(self, env: int, actions: dict[AgentId, Any], step_result: StepResult) -> bool:
        return self._apply_result(env, self._game(env).step(actions), step_result)

    def _apply_result(self, env: int, result: Any, step_result: StepResult) -> bool:
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._bad_step_result(env, result)
        obs, rewards, terminated, truncated, infos = result
        self._require_dicts(
            env,
            observations=obs,
            rewards=rewards,
            terminations=terminated,
            truncations=truncated,
            infos=infos,
        )
        alive, agents = self._alive[env], self.env_spec.agents
        base = env * self.num_agents
        over = bool(terminated.get(ALL) or truncated.get(ALL))
        flagged = {
            slot
            for flags in (terminated, truncated)
            for agent, flag in flags.items()
            if flag is not False
            and agent != ALL
            and self._flag(slot := self._slot(env, agent), flag)
        }
        done = set(range(base, base + self.num_agents)) if over else flagged
        if self._lists_the_living:
            listed = {self._slot(env, agent) for agent in self._game(env).agents}
            done = done | (alive - listed)
            self._admit_returning(env, listed, flagged)
        self._observe(env, obs, infos, done)
        for agent, reward in rewards.items():
            if (
                agent not in NOT_AGENTS
                and (slot := self._slot(env, agent)) not in self._ended[env]
                and (reward is not None or not self._allows_none)
            ):
                self._add_reward(slot, reward)
        for slot in sorted(done & alive):
            agent = agents[slot - base]
            if obs.get(agent) is None:
                self.unobserved_ends[slot] = infos.get(agent) or {}
            # An agent's own flags outrank those of "__all__".
            cut = truncated.get(agent) or (truncated.get(ALL) and not terminated.get(ALL))
            self._end(env, slot, bool(terminated.get(agent) or not cut), step_result)
        if self._lists_the_living:
            self._departed[env] = self._ended[env] - listed
        if ALL in terminated or ALL in truncated:
            return over or len(self._ended[env]) == self.num_agents
        return not alive

    def _admit_returning(self, env: int, listed: set[int], flagged: set[int]) -> None:
        """Start a new episode for each agent that is back in `env.agents` with both flags false."""
        for slot in (self._departed[env] & listed) - flagged:
            self._ended[env].remove(slot)
            self.rewards[slot], self._first[slot] = 0.0, True

    def _observe(
        self, env: int, obs: Mapping[Any, Any], infos: Mapping[Any, Any], done: set[int]
    ) -> None:
        living = set(self._game(env).agents) if self._lists_the_living else None
        seen = {}
        for agent in obs:
            if agent in NOT_AGENTS or (slot := self._slot(env, agent)) in self._ended[env]:
                continue
            acts = slot not in done and (living is None or agent in living)
            if acts or (slot in self._alive[env] and obs[agent] is not None):
                seen[slot] = obs[agent], infos.get(agent, {})
            if acts:
                self._call_to_act(env, agent, slot)
        silent = self._alive[env] - seen.keys() if self.joint is not None else ()
        self._store_observations(env, seen, {slot: self._raw[slot] for slot in silent})
        for agent in (living or set()) - obs.keys():
            if (slot := self._slot(env, agent)) not in done and slot not in self._ended[env]:
                raise self.broke_contract(slot, "it is in `agents`, but got no observation")

    def _require_dicts(self, env: int, **results: Any) -> None:
        for name, value in results.items():
            if not isinstance(value, _DICTS):
                kind = type(value).__name__
                raise self.failed(env, f"the {name} must be a dict by agent, not a {kind}")


class TurnBatch(MultiAgentBatch):
    """PettingZoo's AEC envs. A step is one move, then `step(None)` for each agent it ended."""

    def _start(self, env: int, seed: int) -> None:
        self._game(env).reset(seed=seed)
        self._find_next_agent(env, StepResult(0, [], [], []))

    def _advance(self, env: int, actions: dict[AgentId, Any], step_result: StepResult) -> bool:
        (action,) = actions.values()
        self._game(env).step(action)
        return not self._find_next_agent(env, step_result)

    def _find_next_agent(self, env: int, step_result: StepResult) -> bool:
        game, departed = self._game(env), set()
        while game.agents:
            agent = game.agent_selection
            slot = self._slot(env, agent)
            # `last` has the reward gathered since this agent acted; `rewards` would count it twice.
            obs, reward, terminated, truncated, info = game.last()
            if slot in departed:
                raise self.broke_contract(slot, "it has ended, but step(None) did not remove it")
            done = (
                self._flag(slot, terminated)
                or self._flag(slot, truncated)
                or slot in self._ended[env]
            )
            if slot not in self._ended[env]:
                self._add_reward(slot, reward)
                if obs is not None or not done:
                    others = (
                        [a for a in game.agents if a != agent] if self.joint is not None else []
                    )
                    views = {self._slot(env, other): game.observe(other) for other in others}
                    views = {at: self._padded(at, view, {})[0] for at, view in views.items()}
                    self._store_observations(env, {slot: (obs, info)}, views)
                else:
                    self.unobserved_ends[slot] = info or {}
            if not done:
                self._call_to_act(env, agent, slot)
                return True
            self._end(env, slot, bool(terminated), step_result)
            departed.add(slot)
            game.step(None)
        for slot in sorted(self._alive[env]):
            self.unobserved_ends[slot] = {}
            self._end(env, slot, True, step_result)
        return False
