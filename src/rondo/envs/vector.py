"""Users' own Gymnasium vector envs, in any of the three autoreset modes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rondo.envs.batch import EnvBatch, Observations, StepResult
from rondo.envs.masks import find_vector_mask_method
from rondo.envs.spaces import SpaceMismatch, stack, without_tensors, write
from rondo.envs.spec import SOLE_AGENT, EnvSpec
from rondo.maths.trees import Tree, put, take


class VectorBatch(EnvBatch):
    """Vector envs. They reset themselves, so each is seeded once, and cannot replay episodes."""

    can_restore_episodes = False

    def __init__(self, envs: list[Any], name: str) -> None:
        first = envs[0]
        spaces = first.single_observation_space, first.single_action_space
        self._width = first.num_envs
        super().__init__(envs, EnvSpec(name, {SOLE_AGENT: spaces}), len(envs) * self._width)
        # Before Gymnasium 1.3 `metadata` can be shared with other instances; the attribute is not.
        declared = first.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(first.unwrapped, "autoreset_mode", declared))
        self._action_space = spaces[1]
        self._blank_action = copy.deepcopy(spaces[1]).sample()  # For steps that ignore it.
        self._resetting = np.zeros(self.num_envs, bool)  # Whose next step only resets it.
        self._fresh = copy.deepcopy(self._obs[0])  # First observations, until `reset`.
        self._fresh_infos: dict[int, dict[str, Any]] = {}

    def env_at(self, env: int) -> Any:
        return self.envs[env // self._width]

    def episode_length(self, env: int) -> int:
        return max(0, super().episode_length(env))

    def reset_all(self, seeds: Sequence[int]) -> None:
        self._resetting[:] = False
        self._fresh_infos.clear()
        for env in range(self.num_envs):
            self._begin(env)
        for start in range(0, self.num_envs, self._width):
            obs, infos = self._reset_members(start, seed=seeds[start])
            self._see_all(start, obs, infos)

    def reset(self, env: int, seed: int) -> None:
        self._begin(env)
        member = env % self._width
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting[env] = True
            self.started_at[env] += 1
        elif self._mode is AutoresetMode.SAME_STEP:
            put(self._obs[0], env, take(self._fresh, np.array(env)))
            self._note(env, self._fresh_infos.pop(env))
        else:
            options = {"reset_mask": np.arange(self._width) == member}
            obs, infos = self._reset_members(env, options=options)
            self._write_all(self._fresh, env - member, obs)
            self._see(env, take(self._fresh, np.array(env)), _info_of(infos, member))

    def _reset_members(self, env: int, **arguments: Any) -> tuple[Any, Any]:
        try:
            result = self.env_at(env).reset(**arguments)
        except Exception as error:
            raise self.raised(env, "reset", error) from error
        return self._unpack_reset(env, result)

    def step(self, actions: Sequence[Any], envs: Sequence[int] | None = None) -> StepResult:
        self.steps += 1
        step_result = StepResult(self.num_envs - int(self._resetting.sum()), [], [], [])
        actions = [self._blank_action if action is None else action for action in actions]
        for start in range(0, self.num_envs, self._width):
            self._step_members(start, actions[start : start + self._width], step_result)
        self.rewards[self._resetting] = 0.0
        self.returns = (self.returns + self.rewards).tolist()
        self._first, self._resetting = self._resetting, np.zeros(self.num_envs, bool)
        return step_result

    def _step_members(self, start: int, actions: list[Any], step_result: StepResult) -> None:
        members, space = slice(start, start + self._width), self._action_space
        batch = np.array(actions, space.dtype) if space.dtype else stack(space, actions)
        try:
            result = self.env_at(start).step(batch)
        except Exception as error:
            raise self.raised(start, "step", error) from error
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._bad_step_result(start, result)
        obs, rewards, terminated, truncated, infos = result
        self._see_all(start, obs, infos)
        try:
            write(self.rewards, members, rewards, "the reward")
            flags = np.zeros((2, self._width), bool)
            write(flags[0], slice(None), terminated, "terminated")
            write(flags[1], slice(None), truncated, "truncated")
        except SpaceMismatch as mismatch:
            raise self.broke_contract(start, str(mismatch)) from None
        for member in np.flatnonzero(~np.isfinite(self.rewards[members])).tolist():
            self._reward(start + member, self.rewards[start + member])
        ended = flags.any(axis=0) & ~self._resetting[members]
        for member in np.flatnonzero(ended).tolist():
            env = start + member
            (step_result.terminated if flags[0, member] else step_result.truncated).append(env)
            step_result.finished.append(env)
            if self._mode is AutoresetMode.SAME_STEP:
                put(self._fresh, env, take(self._obs[0], np.array(env)))
                info = self._fresh_infos[env] = self.infos[env]
                if "final_obs" not in info:
                    raise self.failed(env, "it resets on the same step, but gave no 'final_obs'")
                self._see(env, info.pop("final_obs"), info.pop("final_info", {}))

    def _write_all(self, batch: Tree, start: int, obs: Any) -> None:
        try:
            write(batch, slice(start, start + self._width), obs)
        except SpaceMismatch as mismatch:
            raise self.broke_contract(start, str(mismatch)) from None

    def _see_all(self, start: int, obs: Any, infos: dict[str, Any]) -> None:
        members = slice(start, start + self._width)
        self._write_all(self._obs[0], start, obs)
        if not isinstance(infos, dict):
            raise self.failed(start, f"the info must be a dict of columns, not {type(infos)}")
        self.infos[members] = [{}] * self._width
        for member in range(self._width if infos else 0):
            self._note(start + member, _info_of(infos, member))

    def _has_mask_method(self) -> bool:
        self._mask_methods = [find_vector_mask_method(env) for env in self.envs]
        return any(self._mask_methods)

    def _masks_from(self, env: int) -> Mapping[int, Any]:
        method, start = self._mask_methods[env // self._width], env - env % self._width
        masks = [None] * self._width if method is None else without_tensors(method())
        if len(masks) != self._width:
            raise self.failed(env, f"action_masks() must give {self._width} masks, one a member")
        # A member that has reset itself already would give the mask of its next episode.
        return {
            slot: None if slot in self._fresh_infos else mask
            for slot, mask in enumerate(masks, start)
        }

    def pending_observations(self) -> list[Observations]:
        return self.final_observations(np.flatnonzero(~self._resetting))


def _info_of(infos: dict[str, Any], member: int) -> dict[str, Any]:
    """One member's info, from a dict of columns in which `_key` says who has `key`."""
    info = {}
    for key, column in infos.items():
        is_marker = str(key).startswith("_") and key[1:] in infos
        if is_marker or (f"_{key}" in infos and not infos[f"_{key}"][member]):
            continue
        if isinstance(column, dict):
            info[key] = _info_of(column, member)
        else:
            info[key] = column[member] if np.ndim(column) else column
    return info
