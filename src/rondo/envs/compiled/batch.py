"""Copies of a compiled env, stepped by one kernel."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rondo.envs.arrays import ArrayBatch
from rondo.envs.batch import Observations, StepResult
from rondo.envs.compiled.block import CODE, ELAPSED, HEADER, LIMIT, NO_LIMIT, WRAPPERS_LIMIT
from rondo.envs.compiled.env import CompiledEnv
from rondo.envs.compiled.kernels import NOBODY, start_many, step_all
from rondo.errors import ConfigError
from rondo.maths.trees import Array, State


def runs_compiled(env: Any) -> bool:
    """Whether kernels can replace the env's `reset` and `step`: neither is overridden, and its only
    wrappers are those that `gymnasium.make` adds."""
    *wrappers, inner = layers = _layers(env)
    return (
        isinstance(inner, CompiledEnv)
        and (type(inner).reset, type(inner).step) == (CompiledEnv.reset, CompiledEnv.step)
        and not any({"reset", "step"} & vars(layer).keys() for layer in layers)
        and all(wrapper.observation_space is inner.observation_space for wrapper in wrappers)
    )


def _layers(env: Any) -> list[Any]:
    layers = [env]
    while type(layers[-1]) in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
        layers.append(layers[-1].env)
    return layers


class CompiledBatch(ArrayBatch):
    """Envs that `runs_compiled` accepts. Each keeps its own block, so its attributes stay live."""

    path = "batched"

    def __init__(self, envs: list[Any], name: str) -> None:
        self.layout = layout = envs[0].unwrapped._layout
        super().__init__(envs, name, (envs[0].observation_space, envs[0].action_space), len(envs))
        self._saved = np.zeros(0, np.int64)
        self.addresses = self.addresses_of(envs)
        self._words = np.zeros((len(envs), layout.obs_words), np.int64)
        self._obs = [layout.observations(self._words)]
        self.action_words = np.zeros((len(envs), layout.obs_at - HEADER), np.int64)
        self._actions = layout.actions(self.action_words)
        self.endings = np.zeros((len(envs), 2), np.int64)
        # Compiled now, so that it is never taken for a hang of the env.
        start_many(*self.arguments, self._all_slots[:0], self._all_slots[:0])
        self._step(self.addresses[:0])

    def addresses_of(self, envs: Iterable[Any]) -> Array:
        """The addresses of these envs' blocks, which are made ready for the kernels."""
        addresses, size, codes = [], len(self._saved), dict[Any, Any]()
        for env in envs:
            *wrappers, inner = _layers(env)
            if inner._layout.obs_dtype != self.layout.obs_dtype:
                raise ConfigError(
                    f"Copies of {self.env_spec.env_name} must list the keys of their observation "
                    "space in the same order."
                )
            functions = inner.start, inner.advance
            if functions not in codes:
                codes[functions] = inner._code
            inner._code, inner._block[CODE] = codes[functions], codes[functions].address
            inner._fill_header(inner._block)
            inner._has_started = True  # Or a copy of it would refuse to step.
            limits = [w._max_episode_steps for w in wrappers if isinstance(w, TimeLimit)]
            inner._block[WRAPPERS_LIMIT] = min(limits, default=NO_LIMIT)
            for wrapper in wrappers:
                if isinstance(wrapper, OrderEnforcing):
                    wrapper._has_reset = True  # Or it would refuse to render.
            addresses.append(inner._block.ctypes.data)
            size = max(size, len(inner._block))
        if size > len(self._saved):  # Otherwise it stays, since it may hold a call that failed.
            self._saved = np.zeros(size, np.int64)
        return np.array(addresses, np.int64)

    @property
    def arguments(self) -> tuple[Array, Array, int, Array]:
        """The first arguments of every kernel in `kernels.py`."""
        return self.addresses, self._words, self.layout.obs_at, self._saved

    def replace(self, index: int, env: Any) -> None:
        super().replace(index, env)
        (self.addresses[index],) = self.addresses_of([env])

    def reset_all(self, seeds: Sequence[int]) -> None:
        self.reset_many(self._all_slots, np.array([seed % 2**63 for seed in seeds]))

    def reset_many(self, envs: Array, seeds: Array) -> None:
        self._begin_many(envs)
        if (failed := start_many(*self.arguments, envs, seeds)) != NOBODY:
            self.raise_fault(failed, starts=True)

    def step(self, actions: Any, envs: Sequence[int] | None = None) -> StepResult:
        self.steps += 1
        self._actions[...] = self._as_batch(actions)
        count, failed = self._step(self.addresses)
        if failed != NOBODY:
            self.raise_fault(failed, starts=False)
        self._first.fill(False)
        if not count:
            return StepResult(self.num_envs, [], [], [])
        ended, terminated = self.endings[:count, 0], self.endings[:count, 1] > 0
        return StepResult(
            self.num_envs, ended[terminated].tolist(), ended[~terminated].tolist(), ended.tolist()
        )

    def _step(self, addresses: Array) -> tuple[int, int]:
        results = self.action_words, self.rewards, self.returns, self.endings
        return step_all(addresses, *self.arguments[1:], *results)

    def raise_fault(self, env: int, starts: bool) -> None:
        """Raise the `EnvError` that says why a kernel has just stopped at this env."""
        self._reward(env, self.rewards[env])
        try:
            self.envs[env].unwrapped._raise_fault(starts, self._saved)
        except Exception as error:
            raise self.raised(env, "start" if starts else "advance", error) from error

    def pending_observations(self) -> list[Observations]:
        return [self._read(0, self._all_slots)]

    def note_starts(self) -> None:
        """Mark the envs whose episode has just begun, after a kernel has stepped and reset them."""
        np.equal(self.started_at, self.steps, out=self._first)

    def time_limit(self, env: int) -> int | None:
        limit = int(self.envs[env].unwrapped._block[[LIMIT, WRAPPERS_LIMIT]].min())
        return None if limit == NO_LIMIT else limit

    def get_state(self) -> State:
        """The unfinished episodes, as they lie in the blocks."""
        blocks = [env.unwrapped._block[ELAPSED:] for env in self.envs]
        return {
            "blocks": np.concatenate(blocks),
            "returns": self.returns.copy(),
            "lengths": self.steps - self.started_at,
            "checksum": self._checksum(),
        }

    def set_state(self, state: State) -> str | None:
        """Take back what `get_state` gave. If the episodes cannot go on, return the reason."""
        blocks = [env.unwrapped._block for env in self.envs]
        sizes = np.cumsum([len(block) - ELAPSED for block in blocks])
        if state["checksum"] != self._checksum() or np.shape(state["blocks"]) != (sizes[-1],):
            return "the env's params or sizes are not those that they began under"
        for env, saved in enumerate(np.split(state["blocks"], sizes[:-1])):
            blocks[env][ELAPSED:] = saved
            self._words[env] = blocks[env][self.layout.obs_at : self.layout.state_at]
        self.returns[:], self.started_at[:] = state["returns"], self.steps - state["lengths"]
        self.note_starts()
        self.pending_observations()  # Raises if a restored observation is invalid.
        return None

    def _checksum(self) -> int:
        params = [env.unwrapped.params for env in self.envs]
        sums = {key: zlib.crc32(one) for key, one in {id(p): p for p in params}.items()}
        return zlib.crc32(repr((self.layout.obs_dtype, [sums[id(p)] for p in params])).encode())
