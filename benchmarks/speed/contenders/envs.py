"""The envs alone, in one process: the very resets and steps of Rondo's run, played again.

Random actions would not do. They end CartPole's episodes sooner, and a seeded reset costs several
steps, so the envs would seem to take more of the time than they do.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import gymnasium
from pettingzoo.utils import BaseParallelWrapper

from benchmarks.errors import BenchmarkError
from benchmarks.speed import plain_envs
from benchmarks.speed.contenders import Training, rondo
from benchmarks.speed.workloads import Workload

Call = tuple[int, str, Any]  # which env, and "reset" with a seed or "step" with an action


@dataclass(frozen=True)
class Recording:
    num_envs: int
    iterations: list[tuple[list[Call], int]]  # the calls of each, and the env steps by its end


class _Recorder:
    env: Any

    def __init__(self, env: Any, index: int, calls: list[Call]) -> None:
        super().__init__(env)
        self._index, self._calls = index, calls

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._calls.append((self._index, "reset", seed))
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._calls.append((self._index, "step", copy.deepcopy(action)))
        return self.env.step(action)


class _GymnasiumRecorder(_Recorder, gymnasium.Wrapper):
    pass


class _ParallelRecorder(_Recorder, BaseParallelWrapper):
    pass


def record(workload: Workload, seed: int) -> Recording:
    """Train for as long as the stopwatch will ask, noting what the envs are told."""
    calls, indices, iterations = list[Call](), count(), []

    def make() -> Any:
        env = plain_envs.make(workload.settings["env"])
        kind = _GymnasiumRecorder if isinstance(env, gymnasium.Env) else _ParallelRecorder
        return kind(env, next(indices), calls)

    here = {"env": make, "num_env_runners": 0, "num_envs_per_env_runner": workload.num_envs}
    with rondo.start(replace(workload, settings=workload.settings | here), seed) as run:
        steps, skipped = 0, 0
        while skipped <= workload.learning_starts or steps - skipped < workload.timed_steps:
            steps = run.iterate()
            if skipped <= workload.learning_starts:
                skipped = steps
            iterations.append((calls.copy(), steps))
            calls.clear()
    noted = sum(method == "step" for made, _ in iterations for _, method, _ in made)
    if noted != steps:
        raise BenchmarkError(f"Rondo counted {steps:,} env steps, and its envs took {noted:,}.")
    return Recording(next(indices), iterations)


_recordings: dict[str, Recording] = {}  # A short run is repeated, and need be recorded only once.


@contextmanager
def start(workload: Workload, seed: int) -> Iterator[Training]:
    key = repr((workload, seed))
    if key not in _recordings:
        _recordings.clear()
        _recordings[key] = record(workload, seed)
    recording = _recordings[key]
    with ExitStack() as stack:
        methods = [
            _methods(stack.enter_context(closing(plain_envs.make(workload.settings["env"]))))
            for _ in range(recording.num_envs)
        ]
        # Looked up beforehand, to leave nothing but the calls in the time.
        scripts = [
            ([(methods[index][name], argument) for index, name, argument in calls], steps)
            for calls, steps in recording.iterations
        ]
        remaining = iter(scripts)

        def iterate() -> int:
            script, steps = next(remaining)
            for method, argument in script:
                method(argument)
            return steps

        yield Training(iterate)


def _methods(env: Any) -> dict[str, Callable[[Any], Any]]:
    return {"step": env.step, "reset": lambda seed: env.reset(seed=seed)}
