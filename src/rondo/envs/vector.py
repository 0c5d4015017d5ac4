"""Users' own Gymnasium vector envs, in any of the three autoreset modes."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rondo.envs.arrays import ArrayBatch
from rondo.envs.batch import Observations, StepResult
from rondo.envs.columns import ColumnInfos, copy_of, entry_of
from rondo.envs.masks import find_vector_mask_method
from rondo.envs.spaces import SpaceMismatch, mask_rows, space_tree, without_tensors, write
from rondo.maths.trees import Array, Tree, map_tree, put, take


class VectorBatch(ArrayBatch):
    """Vector envs. They reset themselves, so each is seeded once, and cannot replay episodes."""

    can_restore_episodes = False
    path = "vector"

    def __init__(self, envs: list[Any], name: str) -> None:
        first = envs[0]
        spaces = first.single_observation_space, first.single_action_space
        self._width = width = first.num_envs
        super().__init__(envs, name, spaces, len(envs) * width)
        # Before Gymnasium 1.3 `metadata` can be shared with other instances; the attribute is not.
        declared = first.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(first.unwrapped, "autoreset_mode", declared))
        self._action_tree = space_tree(spaces[1])
        self._spans = [slice(start, start + width) for start in range(0, self.num_envs, width)]
        self._terminated, self._truncated = np.zeros((2, self.num_envs), bool)
        self._resetting = np.zeros(self.num_envs, bool)  # Whose next step only resets it.
        self._has_info_mask = np.zeros(self.num_envs, bool)
        self.infos = ColumnInfos(self.num_envs, width)
        # Of members that have reset themselves, until `reset`: which, their first observations,
        # and each vector env's infos.
        self._is_fresh = np.zeros(self.num_envs, bool)
        self._fresh = copy.deepcopy(self._obs[0])
        self._fresh_infos: dict[int, dict[str, Any]] = {}

    def env_at(self, env: int) -> Any:
        return self.envs[env // self._width]

    def reset_all(self, seeds: Sequence[int]) -> None:
        self._resetting[:] = self._is_fresh[:] = False
        self._begin_many(self._all_slots)
        self.infos.clear()
        for span in self._spans:
            self._store_observations(span, *self._reset_members(span.start, seed=seeds[span.start]))

    def reset_many(self, envs: Array, seeds: Array) -> None:
        self._begin_many(envs)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting[envs] = True
            self.started_at[envs] = self.steps + 1
            self.infos.assign(envs, {})
            return
        for span, slots in self._by_vector_env(envs):
            if self._mode is AutoresetMode.SAME_STEP:
                infos = self._fresh_infos[span.start]
                self._is_fresh[slots] = False
            else:
                chosen = np.zeros(self._width, bool)
                chosen[slots - span.start] = True
                obs, infos = self._reset_members(int(slots[0]), options={"reset_mask": chosen})
                self._write_all(self._fresh, span, obs)
            put(self._obs[0], slots, take(self._fresh, slots))
            self._store_infos(span, slots, infos)

    def _by_vector_env(self, envs: Array) -> Iterator[tuple[slice, Array]]:
        for span in self._spans:
            slots = envs[slice(*envs.searchsorted((span.start, span.stop)))]
            if len(slots):
                yield span, slots

    def _reset_members(self, env: int, **arguments: Any) -> tuple[Any, Any]:
        try:
            result = self.env_at(env).reset(**arguments)
        except Exception as error:
            raise self.raised(env, "reset", error) from error
        return self._unpack_reset(env, result)

    def step(self, actions: Any, envs: Sequence[int] | None = None) -> StepResult:
        self.steps += 1
        actions, resetting, rewards = self._as_batch(actions), self._resetting, self.rewards
        self.infos.clear()
        infos = [self._step_members(span, actions) for span in self._spans]
        if np.count_nonzero(np.isfinite(rewards)) < self.num_envs:
            env = int(np.argmin(np.isfinite(rewards)))
            self._reward(env, rewards[env])
        ended = self._terminated | self._truncated
        if idle := np.count_nonzero(resetting):
            rewards[resetting], ended[resetting] = 0.0, False
        self.returns += rewards
        self._first, self._resetting = resetting, np.zeros(self.num_envs, bool)
        (finished,) = ended.nonzero()
        if not len(finished):
            return StepResult(self.num_envs - int(idle), [], [], [])
        if self._mode is AutoresetMode.SAME_STEP:
            for span, slots in self._by_vector_env(finished):
                self._store_finals(span, slots, infos[span.start // self._width])
        terminated = self._terminated[finished]
        by_kind = finished[terminated].tolist(), finished[~terminated].tolist()
        return StepResult(self.num_envs - int(idle), *by_kind, finished.tolist())

    def _step_members(self, span: slice, actions: Tree) -> Any:
        """Step one vector env, and return its infos. It gets a copy, which it may change."""
        batch = map_tree(lambda leaf, a: a[span].astype(leaf.dtype), self._action_tree, actions)
        try:
            result = self.env_at(span.start).step(batch)
        except Exception as error:
            raise self.raised(span.start, "step", error) from error
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._bad_step_result(span.start, result)
        obs, rewards, terminated, truncated, infos = result
        self._store_observations(span, obs, infos)
        self._write_all(self.rewards, span, rewards, "the reward")
        self._write_all(self._terminated, span, terminated, "terminated")
        self._write_all(self._truncated, span, truncated, "truncated")
        return infos

    def _store_finals(self, span: slice, slots: Array, infos: dict[str, Any]) -> None:
        """Store the final observations of same-step autoresets, and keep the new ones for later."""
        members, infos = slots - span.start, dict(infos)
        final_obs, final_infos = infos.pop("final_obs", None), infos.pop("final_info", {})
        given = infos.pop("_final_obs", None)
        infos.pop("_final_info", None)
        if final_obs is None or (given is not None and not np.asarray(given)[members].all()):
            raise self.failed(int(slots[0]), "it resets on the same step, but gave no 'final_obs'")
        put(self._fresh, slots, take(self._obs[0], slots))
        self._is_fresh[slots], self._fresh_infos[span.start] = True, infos
        buffer = self._obs[0]
        if _is_numeric(final_obs) and _form(final_obs) == _form(take(buffer, span)):
            buffer[slots] = final_obs[members]
        else:
            for slot in slots.tolist():
                self._write_all(buffer, slot, entry_of(final_obs, slot - span.start))
        if isinstance(final_infos, dict):
            self._store_infos(span, slots, final_infos)
        else:  # An array of dicts.
            self.infos.assign(slots, final_infos)
            self._store_masks_one_by_one(slots)

    def _write_all(
        self, batch: Tree, rows: Any, values: Any, name: str = "the observation"
    ) -> None:
        if type(values) is type(batch) is np.ndarray and type(rows) is slice:
            target = batch[rows]  # The commonest case, which needs none of the checks of `write`.
            is_alike = values.dtype == target.dtype or values.dtype.kind == target.dtype.kind == "f"
            if is_alike and values.shape == target.shape:
                target[...] = values
                return
        try:
            write(batch, rows, values, name)
        except SpaceMismatch as mismatch:
            raise self.broke_contract(getattr(rows, "start", rows), str(mismatch)) from None

    def _store_observations(self, span: slice, obs: Any, infos: Any) -> None:
        self._write_all(self._obs[0], span, obs)
        self._store_infos(span, span, infos)

    def _store_infos(self, span: slice, slots: Array | slice, infos: Any) -> None:
        """Take one vector env's infos for some of its slots, and the masks in them."""
        if not isinstance(infos, dict):
            raise self.failed(span.start, f"the info must be a dict of columns, not {type(infos)}")
        # Without autoreset, `reset` may reuse the columns before the other members' infos are read.
        self.infos.assign(slots, copy_of(infos) if self._mode is AutoresetMode.DISABLED else infos)
        if (column := infos.get("action_mask")) is None:
            if (masks := self._info_masks[0]) is not None:
                masks[slots], self._has_info_mask[slots] = True, False
            return
        slots, column = self._all_slots[slots], without_tensors(column)
        if not _is_numeric(column) or len(column) != self._width:
            self._store_masks_one_by_one(slots)
            return
        members = slots - span.start
        given = np.asarray(infos.get("_action_mask", np.ones(self._width)), bool)[members]
        self._has_info_mask[slots] = given
        rows = self._mask_rows(int(slots[0]), column[members], len(slots))
        self._masks()[slots] = rows | ~given[:, None]

    def _store_masks_one_by_one(self, slots: Array) -> None:
        for slot in slots.tolist():
            mask = self.infos[slot].get("action_mask")
            self._has_info_mask[slot] = mask is not None
            if mask is not None or self._info_masks[0] is not None:
                self._masks()[slot] = True if mask is None else self._mask_rows(slot, mask, 1)

    def _masks(self) -> Array:
        if (masks := self._info_masks[0]) is None:
            masks = self._info_masks[0] = np.ones((self.num_slots, self._num_options[0]), bool)
        return masks

    def _mask_rows(self, slot: int, masks: Any, rows: int, source: str = "") -> Array:
        try:
            return mask_rows(masks, rows, self._num_options[0])
        except ValueError as mismatch:
            raise self.broke_contract(slot, f"{source}{mismatch}") from None

    def _masks_in_infos(self, masks: Array, slots: Array) -> Array:
        return masks.take(slots, axis=0)

    def _has_mask_method(self) -> bool:
        self._mask_methods = [find_vector_mask_method(env) for env in self.envs]
        return any(self._mask_methods)

    def _with_method_masks(self, group: int, slots: Array, masks: Array | None) -> Array | None:
        found = np.ones((self.num_slots, self._num_options[0]), bool)
        if masks is not None:
            found[slots] = masks
        # A member that has reset itself already would give the mask of its next episode.
        asked = slots[~(self._has_info_mask | self._is_fresh)[slots]]
        for span, members in self._by_vector_env(asked):
            given = self._ask_for_masks(int(members[0]))
            source = "from action_masks(), "
            if _is_numeric(given):
                rows = given[members - span.start]
                found[members] = self._mask_rows(int(members[0]), rows, len(rows), source)
                continue
            for slot in members.tolist():
                if (mask := given[slot - span.start]) is not None:
                    found[slot] = self._mask_rows(slot, mask, 1, source)
        return found[slots]

    def _ask_for_masks(self, env: int) -> Any:
        method = self._mask_methods[env // self._width]
        try:
            masks = [None] * self._width if method is None else without_tensors(method())
            count = len(masks)
        except Exception as error:
            raise self.raised(env, "action_masks", error) from error
        if count != self._width:
            raise self.failed(env, f"action_masks() must give {self._width} masks, one a member")
        return masks

    def pending_observations(self) -> list[Observations]:
        if not np.count_nonzero(self._resetting):
            return [self._read(0, self._all_slots)]
        return self.final_observations((~self._resetting).nonzero()[0])


def _is_numeric(column: Any) -> bool:
    return type(column) is np.ndarray and column.ndim > 0 and column.dtype.kind in "biuf"


def _form(batch: Tree) -> Any:
    return getattr(batch, "shape", None), getattr(batch, "dtype", None)
