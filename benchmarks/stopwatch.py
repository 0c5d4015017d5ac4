"""One measurement, inside the process and environment of the library measured.

`benchmarks.launch` starts this module. Only the standard library is certain to be installed.
"""

import argparse
import importlib
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.contenders import CONTENDERS, Iterate
from benchmarks.workloads import WORKLOADS

MIN_SECONDS = 2.0


@dataclass(frozen=True)
class Measurement:
    """The env steps of whole training iterations, and the time they took."""

    steps: int
    seconds: float
    torch_threads: int | None
    versions: dict[str, str]

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


def time_runs(
    start: Callable[[], AbstractContextManager[Iterate]],
    timed_steps: int,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[int, float]:
    """Return the steps and seconds of one or more runs, less each run's first iteration.

    A run too short to time well is repeated from scratch: extending it would change the work.
    """
    steps, seconds, deadline = 0, 0.0, None
    while True:
        with start() as iterate:
            skipped = taken = iterate()
            began = clock()
            while taken - skipped < timed_steps:
                taken = iterate()
            ended = clock()
        steps += taken - skipped
        seconds += ended - began
        if deadline is None:
            deadline = began + MIN_SECONDS
        if ended >= deadline:
            return steps, seconds


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"  # run from source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=CONTENDERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--torch-threads", type=int)
    args = parser.parse_args()
    contender, workload = CONTENDERS[args.library], WORKLOADS[args.workload]

    if args.torch_threads is not None:
        import torch

        torch.set_num_threads(args.torch_threads)
    module = importlib.import_module(f"benchmarks.contenders.{contender.module}")
    start = partial(module.start, workload, args.seed, **contender.options)
    steps, seconds = time_runs(start, workload.timed_steps)

    versions = {package: _version(package) for package in contender.packages}
    measurement = Measurement(steps, seconds, args.torch_threads, versions)
    args.out.write_text(json.dumps(asdict(measurement)))


if __name__ == "__main__":
    main()
