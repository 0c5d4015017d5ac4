"""Goal envs, in Gymnasium-Robotics' convention: their rewards under other goals, and success."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space, same_form
from rondo.errors import ConfigError, EnvError, describe_with_place
from rondo.maths.trees import Array, Columns, Tree, count_rows, leaves, map_tree, take

SUCCESS_KEYS = "is_success", "success"  # Gymnasium-Robotics' mazes use the second.


def success_in(infos: Iterable[Any]) -> float | None:
    """The mean of the success flags in some agents' last infos, or None if none has one."""
    said = [
        next((info[key] for key in SUCCESS_KEYS if key in info), None)
        for info in infos
        if isinstance(info, dict)
    ]
    flags = [bool(one) for one in said if isinstance(one, int | float | np.number | np.bool_)]
    return sum(flags) / len(flags) if flags else None


def require_goals(space: Space | None) -> None:
    """Refuse observations in which hindsight would find no goal to replace."""
    keys = "achieved_goal", "desired_goal"
    if not isinstance(space, spaces.Dict) or not all(key in space.spaces for key in keys):
        raise ConfigError(
            "Hindsight replay needs a Dict observation with 'achieved_goal' and 'desired_goal', "
            f"and has {space}. Add them to the env, or use replay_buffer_config.type 'uniform'."
        )
    if not same_form(space["achieved_goal"], space["desired_goal"]):
        raise ConfigError(
            "Hindsight replay puts an achieved_goal in the place of the desired_goal, so the two "
            f"must have the same space, not {space['achieved_goal']} and {space['desired_goal']}."
        )


class _GoalFunction:
    """An env's method of (achieved_goal, desired_goal, info), for batches. One that does not give a
    number for each row of a batch is called row by row."""

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method, self._name = method, name
        self._takes_batches: bool | None = None

    def __call__(self, *arguments: Tree) -> Array:
        rows = count_rows(arguments[0])
        try:
            if self._takes_batches is None:
                self._takes_batches = self._try_batch(arguments)
            arguments = map_tree(np.array, arguments)  # It may write into them.
            if self._takes_batches:
                return np.asarray(self._method(*arguments)).reshape(rows)
            each = (map_tree(lambda leaf, row=row: leaf[row], arguments) for row in range(rows))
            return np.array([self._method(*one) for one in each]).reshape(rows)
        except Exception as error:
            raise EnvError(
                f"Relabelling goals with {self._name} raised {describe_with_place(error)}. It must "
                "give one number from its three arguments alone. Its `info` has only the entries "
                "that replay_buffer_config.info_keys names."
            ) from error

    def _try_batch(self, arguments: tuple[Tree, ...]) -> bool:
        # More rows than any axis of a goal has, so that the result's shape is unambiguous.
        rows = 2 + max(max(leaf.shape[1:], default=0) for leaf in leaves(arguments))
        with suppress(Exception):
            result = self._method(*take(arguments, np.arange(rows) % count_rows(arguments[0])))
            return np.shape(result) in ((rows,), (rows, 1))
        return False


class GoalRules:
    """The `compute_reward` of an env, and its `compute_terminated` if it has one.

    Raises:
        ConfigError: it has no `compute_reward`.
    """

    def __init__(self, env: Any, name: str) -> None:
        reward, terminated = (_method_of(env, m) for m in ("compute_reward", "compute_terminated"))
        if reward is None:
            raise ConfigError(
                f"Hindsight replay needs the rewards of other goals, and {name} has no method "
                "compute_reward(achieved_goal, desired_goal, info). Add it, or use "
                "replay_buffer_config.type 'uniform'."
            )
        self._reward = _GoalFunction(reward, f"compute_reward of {name}")
        self._terminated = terminated and _GoalFunction(terminated, f"compute_terminated of {name}")
        self.has_compute_terminated = terminated is not None

    def __call__(self, achieved: Tree, desired: Tree, infos: Columns) -> tuple[Array, Array]:
        """For batches of goals and infos: the rewards, and which of the steps terminate."""
        rewards = self._reward(achieved, desired, infos).astype(np.float32)
        if self._terminated is None:
            return rewards, np.zeros(len(rewards), bool)
        return rewards, self._terminated(achieved, desired, infos).astype(bool)


def _method_of(env: Any, name: str) -> Any:
    """The method of the outermost wrapper that has it. A vector env's first member counts too."""
    while env is not None:
        if callable(method := getattr(env, name, None)):
            return method
        env = env.envs[0] if hasattr(env, "envs") else getattr(env, "env", None)
    return None
