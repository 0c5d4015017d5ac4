"""An evaluation that its runner processes play while the main process trains."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from rondo.maths.trees import State
from rondo.sampling.fault_tolerant import FaultTolerantRunnerGroup
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.messages import Fragment


class ParallelEvaluation:
    """Episodes with the weights as they are now. A thread hands them out, and replaces runners.

    Attributes:
        states: those of the trained policies, as they are being scored.
    """

    def __init__(
        self,
        runners: RunnerGroup,
        seeds: Sequence[int],
        exploring: Collection[str],
        states: dict[str, State],
    ) -> None:
        assert isinstance(runners, FaultTolerantRunnerGroup)
        self._runners, self.states = runners, states
        runners.pin_weights()
        self._thread = ThreadPoolExecutor(1, "rondo-evaluation")
        self._played = self._thread.submit(runners.play, seeds, exploring)

    def result(self) -> list[Fragment]:
        """Wait for all episodes. It raises what playing them raised."""
        fragments = self._played.result()
        self.cancel()
        return fragments

    def cancel(self) -> None:
        """Hand out no further episodes, and give the runners back to this thread."""
        self._runners.is_cancelled = True
        self._thread.shutdown()
        self._runners.unpin_weights()
