"""One run of `benchmarks.speed.time_to_score` on a compiled env, inside the process of its library.

Such envs cannot log their episodes through Python. So after each iteration the clock stops, and the
greedy policy plays Gymnasium's own env. That also shows that what was learnt carries over to it.
"""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.speed.contenders import Training
from benchmarks.speed.tuned import WINDOW, Goal, Outcome


def greedy_mean(act: Callable[[Any], Any], env_id: str, mark: float) -> float | None:
    """The mean of WINDOW episodes; None as soon as full marks in the rest would fall short."""
    import gymnasium  # Here, where the clock is stopped: not every library needs it.

    total = 0.0
    with gymnasium.make(env_id) as env:
        most = env.spec.max_episode_steps  # Each step pays 1.
        for episode in range(WINDOW):
            (obs, _), over = env.reset(seed=episode), False
            while not over:
                obs, reward, terminated, truncated, _ = env.step(act(obs))
                total, over = total + float(reward), terminated or truncated
            if total + most * (WINDOW - 1 - episode) < mark * WINDOW:
                return None
    return total / WINDOW


def train_to_mark(
    training: Training,
    goal: Goal,
    launched: float,
    cap_seconds: float,
    clock: Callable[[], float] = time.time,
) -> Outcome:
    judging = 0.0
    while True:
        steps, paused = training.iterate(), clock()
        if (seconds := paused - launched - judging) > cap_seconds:
            return Outcome(False, cap_seconds, steps, None)
        if (mean := greedy_mean(training.greedy(), goal.env, goal.mark)) is not None:
            return Outcome(True, seconds, steps, mean)
        judging += clock() - paused
