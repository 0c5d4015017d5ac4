"""Whether sampling takes most of a run's time while there are cores that could share it."""

import time
from functools import cache

import loky
import psutil

from rondo.config.settings import Settings
from rondo.reporting.metrics import Result

_SLOW_STEP = 2e-4  # Seconds. Quicker envs gain too little from a process of their own.
_SLOW_SECONDS = 2.0


@cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


def idle_cores() -> float:
    """How many of the machine's cores were idle, on average since the last call."""
    return float(psutil.cpu_count() * (1 - psutil.cpu_percent() / 100))


class SamplingClock:
    """The record of a run's latest slow iterations. It is of this process, so it is not saved."""

    def __init__(self) -> None:
        self._seconds = 0.0  # Of sampling, in the slow iterations that have come in a row.
        self._cpu_time = 0.0  # Of this process, at the end of the last of them.

    def check(self, result: Result, settings: Settings) -> str | None:
        """Take an iteration's timers, and say what to change if sampling holds the run up."""
        if result["env_runners"]["sampling_path"] == "external":  # Simulators set their own pace.
            return None
        sampling = result["timers"]["env_runner_sampling_timer"]
        total = sampling + result["timers"]["learner_update_timer"]
        used = max(1, settings.num_env_runners)
        each = sampling * used / result["env_runners"]["num_env_steps_sampled"]
        is_slow = sampling >= 0.8 * total and each >= _SLOW_STEP
        if not is_slow or settings.env_runner_backend == "ray" or used >= (cores := usable_cores()):
            self._seconds = 0.0
            return None
        before, self._cpu_time = self._cpu_time, time.process_time()
        # Envs that wait, as for a simulator elsewhere, gain from runners even on a busy machine.
        waits = not settings.num_env_runners and self._cpu_time - before < 0.1 * total
        has_room = idle_cores() >= 0.5 or waits
        is_first, self._seconds = not self._seconds, self._seconds + sampling
        # One slow iteration may have started a simulator, or replaced a runner.
        if is_first or self._seconds < _SLOW_SECONDS or not has_room:
            return None
        return (
            f"takes {sampling / total:.0%} of the time, at {1e3 * each:.2g} ms an env step, and "
            f"uses {used} of {cores} cores. Raise num_env_runners, up to {cores}. "
            "With num_env_runners='auto', Rondo times the env and chooses."
        )
