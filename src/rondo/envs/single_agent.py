"""Gymnasium envs. This loop runs once for every env step, so it does as little as it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rondo.envs.batch import EnvBatch, Observations, StepResult
from rondo.envs.spec import SOLE_AGENT, EnvSpec
from rondo.errors import EnvError


class GymnasiumBatch(EnvBatch):
    """Copies of an env with one agent, whose slots are the envs' indices."""

    def __init__(self, envs: list[Any], name: str) -> None:
        spaces = envs[0].observation_space, envs[0].action_space
        super().__init__(envs, EnvSpec(name, {SOLE_AGENT: spaces}), len(envs))
        # An array of the right shape and dtype is copied as bytes, which costs less than NumPy's
        # assignment does.
        buffer = self._obs[0]
        self._form: tuple[Any, Any] = None, None
        self._rows: list[memoryview] = []
        if type(buffer) is np.ndarray:
            self._form = buffer.shape[1:], buffer.dtype
            self._rows = [row.view(np.uint8).data for row in buffer.reshape(len(envs), -1)]
        self._reward_cells: Any = self.rewards.data

    def reset(self, env: int, seed: int) -> None:
        self._begin(env)
        try:
            result = self.envs[env].reset(seed=seed)
        except Exception as error:
            raise self.raised(env, "reset", error) from error
        obs, info = self._unpack_reset(env, result)
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._form and not info:
            self._rows[env][:] = obs.tobytes()
        else:
            self._store_observation(env, obs, info)

    def step(self, actions: Sequence[Any], envs: Sequence[int] | None = None) -> StepResult:
        self.steps += 1
        members, rows, rewards, infos = self.envs, self._rows, self._reward_cells, self.infos
        returns, (shape, dtype), ndarray = self.returns, self._form, np.ndarray
        envs = range(self.num_envs) if envs is None else envs
        step_result = StepResult(len(envs), [], [], [])
        try:
            for env in envs:
                result = members[env].step(actions[env])
                try:
                    obs, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise self._bad_step_result(env, result) from None
                if type(obs) is ndarray and obs.shape == shape and obs.dtype is dtype:
                    rows[env][:] = obs.tobytes()
                    if info:
                        self._store_info(env, info)
                    else:
                        infos[env] = info if info is not None else {}
                else:
                    self._store_observation(env, obs, info)
                # x - x is 0 unless x is NaN or infinite.
                if type(reward) is not float or reward - reward:
                    reward = self._reward(env, reward)
                rewards[env] = reward
                returns[env] += reward
                if terminated is not False or truncated is not False:
                    self._end(env, terminated, truncated, step_result)
        except EnvError:
            raise
        except Exception as error:
            raise self.raised(env, "step", error) from error
        self._first.fill(False)
        return step_result

    def _end(self, env: int, terminated: Any, truncated: Any, step_result: StepResult) -> None:
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = self._flag(env, terminated), self._flag(env, truncated)
        if terminated or truncated:
            (step_result.terminated if terminated else step_result.truncated).append(env)
            step_result.finished.append(env)

    def pending_observations(self) -> list[Observations]:
        return [self._read(0, self._all_slots)]
