"""An env that writes down its episodes, for `scored_run` to judge."""

import time
from pathlib import Path
from typing import Any

import gymnasium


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
