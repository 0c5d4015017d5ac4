"""One run of `benchmarks.speed.time_to_score`, inside the process and environment of its library.

Python envs log each episode themselves, in whichever process they live. So one rule judges every
library, however it smooths its own returns and however long its iterations are. For compiled envs,
`greedy_run` has the rule.
"""

import argparse
import json
import time
from collections import deque
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TextIO

from benchmarks.speed import greedy_run
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.tuned import GOALS, WINDOW, Outcome
from benchmarks.speed.workloads import WORKLOADS


class Judge:
    """Follows that file, up to the first episode at which the last WINDOW average the mark."""

    def __init__(self, log: TextIO, mark: float, launched: float, cap_seconds: float) -> None:
        self._log, self._mark, self._launched, self._cap = log, mark, launched, cap_seconds
        self._returns: deque[float] = deque(maxlen=WINDOW)
        self._unfinished_line, self._steps = "", 0
        self._best: float | None = None
        self._reached_after: float | None = None

    def done(self) -> bool:
        outcome = self.outcome(time.time())
        return outcome.reached or outcome.seconds >= self._cap

    def outcome(self, now: float) -> Outcome:
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split("\n")
        for line in lines:
            ended, episode_return, length = map(float, line.split())
            if self._reached_after is None and ended - self._launched <= self._cap:
                self._count(ended - self._launched, episode_return, int(length))
        if self._reached_after is None:
            return Outcome(False, min(now - self._launched, self._cap), self._steps, self._best)
        return Outcome(True, self._reached_after, self._steps, self._best)

    def _count(self, seconds: float, episode_return: float, length: int) -> None:
        self._returns.append(episode_return)
        self._steps += length
        if len(self._returns) == WINDOW:
            mean = sum(self._returns) / WINDOW
            self._best = mean if self._best is None else max(self._best, mean)
            if mean >= self._mark:
                self._reached_after = seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=CONTENDERS)
    parser.add_argument("goal", choices=GOALS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--launched", type=float, required=True, help="in seconds of the epoch")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--cap", type=float, required=True)
    args = parser.parse_args()
    contender, goal = CONTENDERS[args.library], GOALS[args.goal]

    module = contender.load(contender.threads[0])  # The first is the one that suits ppo's sizes.
    if goal.workload:
        with module.start(WORKLOADS[goal.workload], args.seed) as training:
            outcome = greedy_run.train_to_mark(training, goal, args.launched, args.cap)
        args.out.write_text(json.dumps(asdict(outcome)))
        return
    from benchmarks.speed.logged_episodes import (
        LoggedEpisodes,  # RLtools must not wait for Gymnasium.
    )

    path = args.out.with_name("episodes")
    path.touch()
    with path.open() as log:
        judge = Judge(log, goal.mark, args.launched, args.cap)
        make_env = partial(LoggedEpisodes, goal.env, path)
        module.train(goal.settings[args.library], make_env, args.seed, judge.done)
        args.out.write_text(json.dumps(asdict(judge.outcome(time.time()))))


if __name__ == "__main__":
    main()
