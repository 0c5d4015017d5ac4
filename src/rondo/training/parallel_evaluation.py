"""An evaluation that its runner processes play while the main process trains."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from rondo.maths.trees import State
from rondo.sampling.fault_tolerant import FaultTolerantRunnerGroup
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.messages import Fragment


class ParallelEvaluation:
    """Evaluation episodes that are played in the background, with the weights as they are now.

    A thread of the main process hands out the episodes, and replaces runners that fail.

    Attributes:
        states: the states of the trained policies that are being evaluated, by policy id.
    """

    def __init__(
        self,
        runners: RunnerGroup,
        seeds: Sequence[int],
        exploring: Collection[str],
        states: dict[tuple[str, str], State],
    ) -> None:
        assert isinstance(runners, FaultTolerantRunnerGroup)
        self._runners, self.states = runners, states
        self.is_cancelled = False
        runners.pin_weights()
        self._thread = ThreadPoolExecutor(1, "rondo-evaluation")
        self._played = self._thread.submit(runners.play, seeds, exploring)

    def wait(self) -> None:
        """Return once the thread has stopped using the runners."""
        self._thread.shutdown()

    def result(self) -> list[Fragment]:
        """Wait for all episodes. It raises what playing them raised."""
        fragments = self._played.result()
        self.cancel()
        return fragments

    def cancel(self) -> None:
        """Hand out no further episodes, and give the runners back to this thread."""
        self.is_cancelled = self._runners.is_cancelled = True
        self.wait()
        self._runners.unpin_weights()
