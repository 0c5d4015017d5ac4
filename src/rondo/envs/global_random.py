"""Noticing an env that draws from a global random generator, which no seed of a run controls."""

import random
import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from rondo.envs.batch import EnvBatch
from rondo.errors import logger

_WATCHED_CALLS = {"reset": 8, "reset_all": 2, "step": 32}  # Of a batch; later ones go unwatched.


class GlobalRandomWatch:
    """A comparison of the global generators before and after an env's first calls."""

    def __init__(self) -> None:
        self._has_warned = self._is_inside = False
        self._draws = Counter[str]()

    def around(self, env_name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        """`call`, with the comparison around it."""

        def watched(*arguments: Any, **keywords: Any) -> Any:
            if self._has_warned or self._is_inside:
                return call(*arguments, **keywords)
            before, modules = _states(), len(sys.modules)
            self._is_inside = True
            try:
                result = call(*arguments, **keywords)
            finally:
                self._is_inside = False
            drawn = [name for name, state in _states().items() if before.get(name, state) != state]
            self._draws.update(drawn)
            # One change proves little if an import or another thread could have made it.
            is_sure = modules == len(sys.modules) and threading.active_count() == 1
            if used := [name for name in drawn if is_sure or self._draws[name] > 1]:
                self._warn(env_name, used)
            return result

        return watched

    def follow(self, envs: EnvBatch) -> None:
        """Watch a batch's first resets and steps. After those it runs its plain methods again."""
        if not self._has_warned:
            for method, calls in _WATCHED_CALLS.items():
                self._shadow(envs, method, calls)

    def _shadow(self, envs: EnvBatch, method: str, calls: int) -> None:
        plain = getattr(envs, method)
        watched = self.around(envs.env_spec.env_name, plain)

        def shadow(*arguments: Any, **keywords: Any) -> Any:
            nonlocal calls
            calls -= 1
            if calls == 0:
                delattr(envs, method)
            return (watched if calls >= 0 else plain)(*arguments, **keywords)

        setattr(envs, method, shadow)

    def _warn(self, env_name: str, generators: list[str]) -> None:
        self._has_warned = True
        logger.warning(
            "%s draws from the global generator of %s, which all its copies share and `seed` does "
            "not set, so a run may not repeat or resume exactly. Draw from a generator that "
            "reset(seed=...) seeds, such as self.np_random after super().reset(seed=seed).",
            env_name,
            " and ".join(generators),
        )


def _states() -> dict[str, Any]:
    numpy_state: Any = np.random.get_state(legacy=False)
    states: dict[str, Any] = {
        "numpy.random": [np.asarray(x).tolist() for x in numpy_state.pop("state").values()]
        + list(numpy_state.values()),
        "random": random.getstate(),
    }
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states
