"""`CompiledEnv`, the base class of envs that are written as two plain functions."""

import inspect
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from rondo.envs.compiled.block import (
    CODE,
    FAULT,
    HEADER,
    LIMIT,
    NO_LIMIT,
    NUM_PARAMS,
    PARAMS,
    RANDOM,
    REWARD,
    SIZE,
    TERMINATED,
    TRUNCATED,
    WRAPPERS_LIMIT,
    Layout,
)
from rondo.envs.compiled.compiler import compile_env, raise_fault
from rondo.envs.masks import takes_arguments
from rondo.envs.spaces import SpaceMismatch, ValueChecker, write
from rondo.errors import ConfigError, EnvError
from rondo.maths.trees import Array, map_tree

_ARGUMENTS = {"start": "state, params, rng, obs", "advance": "state, params, action, rng, obs"}
_FIXED = "observation_space", "action_space", "state_size", *_ARGUMENTS
_LIVE = "params", "max_episode_steps"


class CompiledEnv(gymnasium.Env[Any, Any]):
    """An env written as two plain functions, `start` and `advance`, which Numba compiles.

    Rondo runs whole fragments of it, policy included, without Python. It is also an ordinary
    Gymnasium env. A subclass sets the two spaces, `state_size` and the two functions.

    Args:
        params: the numbers that the functions get as `params`, such as those of `env_config`.
            They are copied, unless they are a read-only float64 array. By default they are the
            class's `params`, if it has any.

    Attributes:
        state_size: how many numbers an episode's state has.
        max_episode_steps: the step at which an episode is truncated, or None for no limit.
        state: the float64 array that the functions keep the episode in. A change takes effect at
            the next step.
        params: a float64 array, which the functions can only read. A change takes effect likewise.
    """

    state_size: int
    max_episode_steps: int | None = None
    params: Array = np.zeros(0)

    def __init__(self, params: ArrayLike | None = None) -> None:
        self.params = self.params if params is None else params  # type: ignore[assignment]

    @staticmethod
    def start(state: Array, params: Array, rng: Any, obs: Any) -> None:
        """Begin an episode: fill `state` and `obs`, which are all zeros.

        `rng` belongs to this episode, and has `random()`, `uniform(low, high)`,
        `normal(loc, scale)` and `integers(n)` or `integers(low, high)`.
        """
        raise NotImplementedError

    @staticmethod
    def advance(state: Array, params: Array, action: Any, rng: Any, obs: Any) -> tuple[float, bool]:
        """Play `action`: update `state` and `obs`, and return the reward and whether the episode
        terminated. `action` is an int for `Discrete`, and otherwise an array."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its observation and an empty info.

        Raises:
            EnvError: the functions cannot be compiled, or there are `options`.
        """
        if options:
            raise EnvError(
                f"{type(self).__name__} takes no options. Override reset() to read them."
            )
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**63)) if seed is None else seed % 2**63
        self._block[RANDOM] = drawn
        self._play(starts=True)
        self._has_started = True
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Play an action, and return Gymnasium's five values.

        Raises:
            EnvError: the action has the wrong shape, or names an option that there is not.
        """
        if not vars(self).get("_has_started"):
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        actions, _, checker = self._views
        try:
            write(actions, 0, action, "the action")
            checker.check(actions, "the action")
        except SpaceMismatch as mismatch:
            raise EnvError(f"{type(self).__name__}: {mismatch}.") from None
        status = self._play(starts=False)
        reward = self._block.view(np.float64).item(REWARD)
        return self._observe(), reward, bool(status & TERMINATED), bool(status & TRUNCATED), {}

    @property
    def state(self) -> Array:
        """The episode's state."""
        return self._block[self._layout.state_at :].view(np.float64)

    @state.setter
    def state(self, values: ArrayLike) -> None:
        self.state[:] = values

    def __setattr__(self, name: str, value: Any) -> None:
        is_in_use = "_block" in vars(self)
        if name in _FIXED and is_in_use and value != getattr(self, name):
            raise ConfigError(f"{type(self).__name__}.{name} cannot change once it is in use.")
        if name in _LIVE and isinstance(getattr(type(self), name), property):
            raise ConfigError(
                f"{type(self).__name__}.{name} cannot be a property, which compiled code would not "
                "call. Assign to it when it changes."
            )
        if name == "params":
            value = self._as_params(value)
        elif name == "max_episode_steps" and value is not None:
            self._require_count(name, value, 1)
        super().__setattr__(name, value)
        if is_in_use and name in _LIVE:
            self._fill_header(self._block)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_code", "_views")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_block" in state:
            self._block = state["_block"].copy()
            self._block[WRAPPERS_LIMIT] = NO_LIMIT
        self.params = self.params  # Its address goes into the header.

    def _as_params(self, values: Any) -> Array:
        try:
            is_shared = isinstance(values, np.ndarray) and not values.flags.writeable
            params = np.array(values, np.float64, order="C", copy=None if is_shared else True)
        except (TypeError, ValueError):
            params = np.zeros(())
        if params.ndim != 1 or (
            isinstance(values, list | tuple) and any(x is None for x in values)
        ):
            raise ConfigError(
                f"The params of {type(self).__name__} must be a flat list of numbers, not "
                f"{values!r}."
            )
        return params

    def _require_count(self, name: str, value: Any, least: int) -> None:
        if not isinstance(value, int | np.integer) or value < least:
            raise ConfigError(
                f"{type(self).__name__}.{name} must be a whole number, at least {least}, not "
                f"{value!r}."
            )

    @cached_property
    def _layout(self) -> Layout:
        owner = type(self).__name__
        for name in "observation_space", "action_space", "state_size":
            if not hasattr(self, name):
                raise ConfigError(f"{owner} has no {name}. Set it in the class or its __init__.")
        return Layout(self.observation_space, self.action_space, owner)

    @cached_property
    def _block(self) -> Array:
        state_at = self._layout.state_at
        self._require_count("state_size", self.state_size, 0)
        self.max_episode_steps = self.max_episode_steps  # A class's values are checked here.
        self.params = self.params if "params" in vars(self) else type(self).params
        block = np.zeros(state_at + self.state_size, np.int64)
        block[SIZE], block[WRAPPERS_LIMIT] = len(block), NO_LIMIT
        self._fill_header(block)
        return block

    def _fill_header(self, block: Array) -> None:
        block[PARAMS], block[NUM_PARAMS] = self.params.ctypes.data, len(self.params)
        block[LIMIT] = self.max_episode_steps or NO_LIMIT

    @cached_property
    def _code(self) -> Any:
        owner = type(self).__name__
        for name, arguments in _ARGUMENTS.items():
            function = getattr(self, name)
            function = function.py_func if is_jitted(function) else function
            is_plain = inspect.isfunction(function) and function is not getattr(CompiledEnv, name)
            if not is_plain or not takes_arguments(function, arguments.count(",") + 1):
                raise ConfigError(f"{owner} needs a @staticmethod `def {name}({arguments})`.")
        code = compile_env(owner, self.start, self.advance, self._layout)
        self._block[CODE] = code.address
        self._fill_header(self._block)  # A subclass's `__setstate__` may have left an old address.
        return code

    @cached_property
    def _views(self) -> tuple[Array, Any, ValueChecker]:
        layout, block = self._layout, self._block[None]
        return (
            layout.actions(block[:, HEADER : layout.obs_at]),
            layout.observations(block[:, layout.obs_at : layout.state_at]),
            ValueChecker(self.action_space),
        )

    def _play(self, starts: bool) -> int:
        code, saved = self._code, self._block.copy()
        status: int = code.ctypes(self._block.ctypes.data, starts)
        if status & FAULT:
            self._raise_fault(starts, saved)
        return status

    def _raise_fault(self, starts: bool, saved: Array) -> None:
        function = self.start if starts else self.advance
        raise_fault(function, starts, saved[: len(self._block)], self.params, self._layout)

    def _observe(self) -> Any:
        obs = map_tree(lambda rows: rows[0, ...].copy(), self._views[1])
        return _with_ints(self.observation_space, obs)


def _with_ints(space: Any, obs: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _with_ints(part, obs[key]) for key, part in space.items()}
    return int(obs) if isinstance(space, spaces.Discrete) else obs
