"""What normalisation costs: the speed with it, over the speed without it.

The two runs take turns, an iteration at a time, so that the machine's drift falls on both. Their
learning rate is tiny, so that neither gets longer episodes than the other.
"""

import argparse
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.speed.workloads import WORKLOADS
from rondo import Algorithm, AlgorithmConfig

_SETTLED_UPDATES = 120  # Replay algorithms count every batch at first.


def _seconds(algo: Algorithm) -> float:
    began = time.process_time()
    algo.train()
    return time.process_time() - began


def ratio(workload: str, compute: str, seconds: float) -> float:
    settings = WORKLOADS[workload].settings | {"seed": 0, "compute": compute, "lr": 1e-9}
    settings["silenced_diagnostics"] = ["critic_explains_nothing"]
    settings["min_sample_timesteps_per_iteration"] = {"dqn": 200, "sac": 10}.get(workload, 0)
    with ExitStack() as running:
        runs = []
        for is_on in True, False:
            switches = {"normalize_observations": is_on, "normalize_rewards": is_on}
            runs.append(
                running.enter_context(AlgorithmConfig.from_dict(settings | switches).build())
            )
            updates = 0
            while updates < _SETTLED_UPDATES:
                learner = runs[-1].train()["learners"]["default_policy"]
                updates = learner["num_gradient_updates_lifetime"]
        ratios, end = list[float](), time.process_time() + seconds
        while time.process_time() < end:
            with_it, without = map(_seconds, runs)
            ratios.append(without / with_it)
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.normalisation", description=__doc__
    )
    parser.add_argument("--seconds", type=float, default=8, help="for each figure")
    seconds = parser.parse_args().seconds
    for workload in "ppo", "dqn", "sac":
        for compute in "kernels", "torch":
            print(f"{workload}, {compute}: {ratio(workload, compute, seconds):.3f}", flush=True)


if __name__ == "__main__":
    main()
