"""One measurement, inside the process and environment of the library measured.

`benchmarks.speed.launch` starts this module. Only the standard library is certain to be installed.
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.speed import memory
from benchmarks.speed.contenders import CONTENDERS, Training
from benchmarks.speed.workloads import WORKLOADS

MIN_SECONDS = 2.0


@dataclass(frozen=True)
class Measurement:
    """The env steps of whole training iterations, and the time they took."""

    steps: int
    seconds: float
    threads: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    startup_seconds: float | None = None  # to the end of the first iteration
    memory_mib: float | None = None  # of all the library's processes, as its first run ends

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


def time_runs(
    start: Callable[[], AbstractContextManager[Training]],
    timed_steps: int,
    learning_starts: int = 0,
    min_seconds: float = MIN_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> Measurement:
    """Time one or more runs, each from the end of the first iteration in which it learnt.

    A run too short to time well is repeated from scratch: extending it would change the work.
    """
    steps, seconds, deadline = 0, 0.0, None
    while True:
        with start() as (iterate, _):
            skipped = iterate()
            ready = clock()
            while skipped <= learning_starts:
                skipped = iterate()
            taken, began = skipped, clock()
            while taken - skipped < timed_steps:
                taken = iterate()
            ended = clock()
            if deadline is None:
                deadline, startup, pss = began + min_seconds, ready, memory.tree_pss()
        steps += taken - skipped
        seconds += ended - began
        if ended >= deadline:
            return Measurement(steps, seconds, startup_seconds=startup, memory_mib=pss)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"  # run from source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=CONTENDERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--launched", type=float, required=True, help="in seconds of the epoch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--smoke", action="store_true", help="time a single iteration")
    args = parser.parse_args()
    contender, workload = CONTENDERS[args.library], WORKLOADS[args.workload]
    launched = time.perf_counter() - (time.time() - args.launched)
    if args.smoke:
        workload = replace(workload, timed_steps=1)

    module = contender.load(args.threads)
    measurement = time_runs(
        partial(module.start, workload, args.seed, **contender.options),
        workload.timed_steps,
        workload.learning_starts,
        min_seconds=0 if args.smoke else MIN_SECONDS,
        clock=lambda: time.perf_counter() - launched,
    )
    measurement = replace(
        measurement,
        threads=args.threads,
        versions={package: _version(package) for package in contender.packages},
    )
    args.out.write_text(json.dumps(asdict(measurement)))


if __name__ == "__main__":
    main()
