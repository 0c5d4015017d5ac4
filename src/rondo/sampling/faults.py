"""Which runners are down, how often they have been replaced, and when to give up."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from rondo.config.settings import Settings
from rondo.errors import EnvError, logger
from rondo.workers.worker_loop import Failure


@dataclass
class Supervisor:
    """What all of a run's groups share: its settings as they now are, and its count of restarts."""

    settings: Settings
    on_replaced: Callable[[list[int], bool], None] = lambda indices, evaluation: None
    restarts: int = 0


class Faults:
    """The record of one group's failed runners."""

    def __init__(self, supervisor: Supervisor, role: str, env_name: str) -> None:
        self._supervisor, self._role, self._env_name = supervisor, role, env_name
        self.down: dict[int, Failure] = {}
        self._in_a_row: Counter[int] = Counter()
        self._restarts: Counter[int] = Counter()

    def name(self, index: int) -> str:
        """What messages call a runner, such as "evaluation runner 2"."""
        return f"{self._role} {index + 1}"

    def note(self, index: int, failure: Failure, limit: str) -> None:
        """Mark a runner as down. `limit` names the setting that bounded its call."""
        lost = f"{failure.lost} ({limit})" if failure.hung else failure.lost
        self.down[index] = replace(failure, lost=lost)
        self._in_a_row[index] += 1

    def note_success(self, index: int) -> None:
        """End a runner's series of failures."""
        self._in_a_row[index] = 0

    def allow_restarts(self) -> None:
        """Count a restart for every runner that is down, or raise if one is past its bounds."""
        for index in self.down:
            if reason := self._reason_to_give_up(index):
                self._in_a_row.clear()  # A caller who tries again gets as many attempts again.
                raise self.refusal(reason, index)
        for index in self.down:
            self._restarts[index] += 1
            self._supervisor.restarts += 1
            logger.warning("%s It is being replaced, with new envs.", self._describe(index))

    def _reason_to_give_up(self, index: int) -> str | None:
        settings, failures = self._supervisor.settings, self._in_a_row[index]
        if not settings.restart_failed_env_runners:
            return "restart_failed_env_runners is off"
        if failures > settings.num_consecutive_env_runner_failures_tolerance:
            times = "1 time" if failures == 1 else f"{failures} times"
            return (
                f"it has failed {times} in a row, which is past "
                "num_consecutive_env_runner_failures_tolerance"
            )
        if self._restarts[index] >= settings.max_num_env_runner_restarts:
            return f"it has used up max_num_env_runner_restarts ({self._restarts[index]})"
        return None

    def refusal(self, reason: str, index: int | None = None) -> EnvError:
        """The error that says why a runner, by default the first that is down, is not replaced."""
        index = min(self.down) if index is None else index
        trace = self.down[index].trace
        where = f"\n\nIn {self.name(index)}:\n{trace}" if trace else ""
        return EnvError(
            f"{self._describe(index)} It is not replaced, as {reason}. Use num_env_runners=0 to "
            f"debug the env in this process.{where}"
        )

    def _describe(self, index: int) -> str:
        failure = self.down[index]
        what = failure.lost or f"failed: {failure.error}"
        return f"{self.name(index).capitalize()}, which runs {self._env_name}, {what.rstrip('.')}."
