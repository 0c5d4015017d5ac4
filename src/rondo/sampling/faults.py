"""Which runners are down, how often they have been replaced, and when to give up."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from rondo.config.settings import Settings
from rondo.errors import EnvError, logger
from rondo.workers.serving import Failure


@dataclass
class Supervisor:
    """What all of a run's groups share: its settings as they now are, and its count of restarts."""

    settings: Settings
    on_replaced: Callable[[list[int], bool], None] = lambda indices, evaluation: None
    restarts: int = 0


class Faults:
    def __init__(self, supervisor: Supervisor, role: str, env_name: str) -> None:
        self._supervisor, self._role, self._env_name = supervisor, role, env_name
        self.down: dict[int, Failure] = {}
        self._in_a_row: Counter[int] = Counter()
        self._restarts: Counter[int] = Counter()

    def name(self, index: int) -> str:
        return f"{self._role} {index + 1}"

    def note(self, index: int, failure: Failure) -> None:
        self.down[index] = failure
        self._in_a_row[index] += 1

    def note_success(self, index: int) -> None:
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
        own = self._supervisor.settings
        if not own.restart_failed_env_runners:
            return "restart_failed_env_runners is off"
        if (failures := self._in_a_row[index]) > own.num_consecutive_env_runner_failures_tolerance:
            return (
                f"it has failed {failures} time{'s' * (failures > 1)} in a row, which is past "
                "num_consecutive_env_runner_failures_tolerance"
            )
        if self._restarts[index] >= own.max_num_env_runner_restarts:
            return f"it has used up max_num_env_runner_restarts ({self._restarts[index]})"
        return None

    def refusal(self, reason: str, index: int | None = None) -> EnvError:
        index = min(self.down) if index is None else index
        trace = self.down[index].trace
        return EnvError(
            f"{self._describe(index)} It is not replaced, as {reason}. Use num_env_runners=0 to "
            "debug the env in this process." + f"\n\nIn {self.name(index)}:\n{trace}" * bool(trace)
        )

    def _describe(self, index: int) -> str:
        failure = self.down[index]
        what = failure.lost or f"failed: {failure.error}"
        what += " (sample_timeout_s)" * failure.lost.startswith("hung")
        return f"{self.name(index).capitalize()}, which runs {self._env_name}, {what.rstrip('.')}."
