"""One run of `benchmarks.time_to_score`, inside the process and environment of its library.

The envs themselves log each episode, in whichever process they live. So one rule judges every
library, however it smooths its own returns and however long its iterations are.
"""

import argparse
import importlib
import json
import time
from collections import deque
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import gymnasium

from benchmarks.contenders import CONTENDERS
from benchmarks.tuned import GOALS

WINDOW = 100


@dataclass(frozen=True)
class Outcome:
    reached: bool
    seconds: float  # from the start of the process to the mark, or else to the end of the run
    steps: int  # of the episodes that had ended by then
    best_mean: float | None  # None until WINDOW episodes have ended


class LoggedEpisodes(gymnasium.Wrapper):
    """Appends the time, return and length of each episode to a file that all envs share."""

    def __init__(self, env_id: str, path: Path) -> None:
        super().__init__(gymnasium.make(env_id))
        self._log = path.open("a", buffering=1)  # A line is one write, so lines never mix.
        self._return, self._length = 0.0, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._return, self._length = 0.0, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        step = self.env.step(action)
        self._return += float(step[1])
        self._length += 1
        if step[2] or step[3]:
            self._log.write(f"{time.time()} {self._return} {self._length}\n")
        return step

    def close(self) -> None:
        self._log.close()
        super().close()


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

    if (threads := contender.torch_threads[0]) is not None:
        import torch

        torch.set_num_threads(threads)  # Minibatches this small do not pay for a second.
    module = importlib.import_module(f"benchmarks.contenders.{contender.module}")
    path = args.out.with_name("episodes")
    path.touch()
    with path.open() as log:
        judge = Judge(log, goal.mark, args.launched, args.cap)
        make_env = partial(LoggedEpisodes, goal.env, path)
        module.train(goal.settings[args.library], make_env, args.seed, judge.done)
        args.out.write_text(json.dumps(asdict(judge.outcome(time.time()))))


if __name__ == "__main__":
    main()
