"""The one interface through which runners step envs of any kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rondo.envs.masks import find_mask_method
from rondo.envs.spaces import (
    SpaceMismatch,
    ValueChecker,
    allocate,
    mask_rows,
    num_options,
    split,
    without_tensors,
    write,
)
from rondo.envs.spec import EnvSpec
from rondo.errors import EnvError, EnvRaised, describe_with_place
from rondo.maths.trees import Array, Tree, take

# One step's actions in a few batches, each a tuple that begins with (slots, actions).
Moves = list[tuple[Array, Tree, *tuple[Any, ...]]]


@dataclass(slots=True)
class Observations:
    """The latest observations of some agents with equal spaces, a row each, as copies."""

    slots: Array
    obs: Tree
    rewards: Array  # Gathered since the agent's last action.
    first: Array  # Whether it has yet to act in this episode.
    masks: Array | None = None
    raw: list[Any] | None = None  # What the env gave, where joint connectors changed it.

    def subset(self, rows: Array) -> "Observations":
        """A copy of some rows."""
        masks = None if self.masks is None else self.masks[rows]
        obs = take(self.obs, rows)
        raw = None if self.raw is None else [self.raw[row] for row in rows]
        return Observations(
            self.slots[rows], obs, self.rewards[rows], self.first[rows], masks, raw=raw
        )


@dataclass(slots=True)
class StepResult:
    """The result of a step. `finished` lists envs whose episode ended; the rest list slots."""

    env_steps: int
    terminated: list[int]
    truncated: list[int]
    finished: list[int]
    abandoned: list[int] = field(default_factory=list)  # Cut off, with their last outcome unknown.


class EnvBatch(ABC):
    """Copies of one env, stepped together. Agent `a` of env `e` has slot `e * len(agents) + a`.

    In each round, `pending_observations()` says who must act, `step(actions)` plays,
    `final_observations(truncated)` gives the final observations, and `reset` restarts each finished
    env.
    """

    can_restore_episodes = True  # Whether a seed and the actions since then bring an episode back.
    path = "python"  # What results call this way of stepping envs.

    def __init__(self, envs: list[Any], env_spec: EnvSpec, num_envs: int) -> None:
        self.envs = envs  # As their factory made them.
        self.env_spec = env_spec
        self.num_envs = num_envs
        self.num_agents = len(env_spec.agents)
        self.num_slots = num_envs * self.num_agents
        self.steps = 0
        self.started_at: Any = [0] * num_envs  # The value of `steps` when each episode began.
        self.rewards = np.zeros(self.num_slots)  # Gathered since each agent's last action.
        self.returns: Any = [0.0] * self.num_slots
        self.infos: Any = [{}] * self.num_slots
        # Slots that the last step ended with no observation, and their infos.
        self.unobserved_ends: dict[int, Any] = {}
        self.moving = np.ones(num_envs, bool)  # The envs that take part in this round.
        self.imposed: dict[int, Any] = {}  # By slot, the next actions that are not the policy's.

        self._first = np.ones(self.num_slots, bool)
        self._all_slots = np.arange(self.num_slots)
        self.group_of_slot = np.tile(
            [env_spec.group_of[agent] for agent in env_spec.agents], num_envs
        )
        spaces = [env_spec.spaces[group[0]] for group in env_spec.groups]
        self._obs = [allocate(observations, self.num_slots) for observations, _ in spaces]
        self._checkers = [ValueChecker(observations) for observations, _ in spaces]
        self._action_spaces = [actions for _, actions in spaces]
        self._num_options = [num_options(actions) for _, actions in spaces]
        self._info_masks: list[Array | None] = [None] * len(spaces)
        self._asks_for_masks = any(self._num_options) and self._has_mask_method()

    @abstractmethod
    def reset(self, env: int, seed: int) -> None:
        """Start an episode in one env."""

    @abstractmethod
    def step(self, actions: Sequence[Any], envs: Sequence[int] | None = None) -> StepResult:
        """Play `actions[slot]` for each waiting slot, in all envs or in those given."""

    @abstractmethod
    def pending_observations(self) -> list[Observations]:
        """The agents that must act before the next step."""

    def reset_all(self, seeds: Sequence[int]) -> None:
        """Start an episode in every env."""
        for env, seed in enumerate(seeds):
            self.reset(env, seed)

    def final_observations(self, slots: Array) -> list[Observations]:
        """The latest observations of these slots, in a batch for each group of equal spaces."""
        if len(self._obs) == 1:
            return [self._read(0, slots)] if len(slots) else []
        groups = self.group_of_slot[slots]
        return [self._read(group, slots[groups == group]) for group in sorted(set(groups.tolist()))]

    def by_slot(self, moves: Moves) -> Any:
        """The actions in `moves`, arranged by slot as `step` takes them."""
        if self.num_agents == 1 and len(moves) == 1 and len(moves[0][0]) == self.num_slots:
            return split(self._action_spaces[0], moves[0][1])
        actions: list[Any] = [None] * self.num_slots
        for slots, batch, *_ in moves:
            space = self._action_spaces[self.group_of_slot[slots[0]]]
            for slot, action in zip(slots.tolist(), split(space, batch), strict=True):
                actions[slot] = action
        return actions

    def peek(self, slots: Array) -> Tree:
        """The latest observations of slots with equal spaces, in the shape of `slots`. Those of
        agents that have ended, or have not yet joined, are stale."""
        return take(self._obs[self.group_of_slot[slots.flat[0]]], slots)

    def env_at(self, env: int) -> Any:
        """The object that holds one env: itself, or its vector env."""
        return self.envs[env]

    def replace(self, index: int, env: Any) -> None:
        """Put another env in the place of one whose episode has ended."""
        self.envs[index] = env

    @property
    def calls_mask_method(self) -> bool:
        """Whether masks come from the env's `action_masks()`, and not from its observations."""
        obs = self._obs[0]
        return self._asks_for_masks and not (type(obs) is dict and "action_mask" in obs)

    def episode_length(self, env: int) -> int:
        """The steps that one env's episode has taken so far."""
        return self.steps - int(self.started_at[env])

    def running_totals(self) -> tuple[float, int]:
        """The sum of the unfinished episodes' returns, and that of their lengths."""
        return sum(self.returns), self.steps * self.num_envs - sum(self.started_at)

    def time_limit(self, env: int) -> int | None:
        """The `max_episode_steps` in one env's Gymnasium spec, if it has that."""
        limit = getattr(getattr(self.env_at(env), "spec", None), "max_episode_steps", None)
        return limit if isinstance(limit, int) else None

    def close(self) -> None:
        """Close every env."""
        for env in self.envs:
            if hasattr(env, "close"):
                env.close()

    def _begin(self, env: int) -> None:
        self.started_at[env] = self.steps
        for slot in range(env * self.num_agents, (env + 1) * self.num_agents):
            self.rewards[slot] = self.returns[slot] = 0.0
            self._first[slot] = True
            self.infos[slot] = {}

    def _store_observation(self, slot: int, obs: Any, info: Any) -> None:
        """Copy an observation at once, since its env may reuse the array."""
        group = self.group_of_slot[slot]
        try:
            write(self._obs[group], slot, obs)
        except SpaceMismatch as mismatch:
            raise self.broke_contract(slot, str(mismatch)) from None
        self._store_info(slot, info)

    def _store_info(self, slot: int, info: Any) -> None:
        self.infos[slot] = info = {} if info is None else info
        if type(info) is not dict and not isinstance(info, Mapping):
            raise self.broke_contract(slot, f"the info is {info!r}, not a dict")
        if "action_mask" not in info:
            return
        group = self.group_of_slot[slot]
        width, masks = self._num_options[group], self._info_masks[group]
        if masks is None:
            masks = self._info_masks[group] = np.ones((self.num_slots, width), bool)
        try:
            masks[slot] = mask_rows(info["action_mask"], 1, width)[0]
        except SpaceMismatch as mismatch:
            raise self.broke_contract(slot, str(mismatch)) from None

    def _read(self, group: int, slots: Array) -> Observations:
        if slots is self._all_slots and type(self._obs[group]) is np.ndarray:
            obs, rewards, first = self._obs[group].copy(), self.rewards.copy(), self._first.copy()
        else:
            obs, rewards, first = take((self._obs[group], self.rewards, self._first), slots)
        masks = self._info_masks[group]
        try:
            self._checkers[group].check(obs)
            if type(obs) is dict and "action_mask" in obs:
                masks = mask_rows(obs["action_mask"], len(slots), self._num_options[group])
            elif masks is not None:
                masks = self._masks_in_infos(masks, slots)
        except SpaceMismatch as mismatch:
            raise self.broke_contract(int(slots[mismatch.row]), str(mismatch)) from None
        if self._asks_for_masks and not (type(obs) is dict and "action_mask" in obs):
            masks = self._with_method_masks(group, slots, masks)
        return Observations(slots, obs, rewards, first, masks)

    def _masks_in_infos(self, masks: Array, slots: Array) -> Array:
        """These slots' rows of `masks`. One whose latest info has no mask allows everything."""
        masks = masks[slots]
        masks[["action_mask" not in self.infos[slot] for slot in slots.tolist()]] = True
        return masks

    def _has_mask_method(self) -> bool:
        return find_mask_method(self.envs[0]) is not None

    def _masks_from(self, env: int) -> Mapping[int, Any]:
        """What one env's `action_masks()` gives, by slot."""
        method = find_mask_method(self.envs[env])
        return {} if method is None else {env: method()}

    def _with_method_masks(self, group: int, slots: Array, masks: Array | None) -> Array | None:
        """Ask `action_masks()` for the rows whose info has no mask."""
        width = self._num_options[group]
        if not width:
            return masks
        asked: dict[int, Any] = {}
        masks = np.ones((len(slots), width), bool) if masks is None else masks
        for row, slot in enumerate(slots.tolist()):
            if "action_mask" in self.infos[slot]:
                continue
            if slot not in asked:
                try:
                    asked.update(self._masks_from(slot // self.num_agents))
                except EnvError:
                    raise
                except Exception as error:
                    raise self.raised(slot // self.num_agents, "action_masks", error) from error
            if asked.get(slot) is not None:
                try:
                    masks[row] = mask_rows(asked[slot], 1, width)[0]
                except ValueError as mismatch:
                    raise self.broke_contract(slot, f"from action_masks(), {mismatch}") from None
        return masks

    def _flag(self, slot: int, flag: Any) -> bool:
        if type(flag) not in (bool, np.bool_):
            flag = without_tensors(flag)
            if isinstance(flag, dict) or np.size(flag) != 1:
                reason = f"terminated or truncated is {flag!r}, not a bool"
                if isinstance(flag, dict):
                    reason += "; a multi-agent env must list `possible_agents`"
                raise self.broke_contract(slot, reason)
            return bool(np.asarray(flag).item())
        return bool(flag)

    def _reward(self, slot: int, reward: Any) -> float:
        if isinstance(reward, float) and math.isfinite(reward):
            return float(reward)
        if not isinstance(reward, float | int | np.floating):
            array = np.asarray(without_tensors(reward), dtype=object)
            reward = array.item() if array.size == 1 else reward
        if not isinstance(reward, float | int | np.floating | np.integer | np.bool_):
            reason = f"the reward is {reward!r}, not a number"
            if self.num_agents == 1 and isinstance(reward, tuple | list | np.ndarray):
                reason += (
                    ". Sum it in a wrapper; or, for several agents, give Tuple spaces with a part "
                    "for each agent, and a reward for each from the first step on"
                )
            raise self.broke_contract(slot, reason)
        if not math.isfinite(reward):
            raise self.broke_contract(slot, f"the reward is {reward}, not finite (NaN or infinity)")
        return float(reward)

    def _unpack_reset(self, env: int, result: Any) -> tuple[Any, Any]:
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise self.failed(env, "reset() must return two values, (observation, info)")
        return result[0], result[1]

    def _bad_step_result(self, env: int, result: Any) -> EnvError:
        count = len(result) if isinstance(result, tuple | list) else 1
        return self.failed(
            env,
            f"step() returned {count} values, and must return five: (observation, reward, "
            "terminated, truncated, info)"
            + (". The old four values need `done` split in two" if count == 4 else ""),
        )

    def broke_contract(self, slot: int, reason: str) -> EnvError:
        """An error about an invalid value that the env returned for one agent."""
        env, agent = divmod(slot, self.num_agents)
        return self.failed(env, reason, [self.env_spec.agents[agent]])

    def raised(self, env: int, method: str, error: Exception) -> EnvError:
        """An error about an exception in one of an env's methods, with its file and line."""
        return EnvRaised(*self.failed(env, f"{method}() raised {describe_with_place(error)}").args)

    def failed(self, env: int, reason: str, agents: Sequence[Any] = ()) -> EnvError:
        """An error that names the env, the agents and the step."""
        named = agents or self.env_spec.agents
        who = ", ".join(map(repr, named[:4])) + (", ..." if len(named) > 4 else "")
        return EnvError(
            f"{self.env_spec.env_name} (env {env}), agent {who}, step {self.episode_length(env)} "
            f"of its episode: {reason}."
        )
