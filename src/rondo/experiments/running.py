"""Checking an experiment's runs, and training them side by side."""

import time
from collections.abc import Mapping
from contextlib import closing

from loky import cpu_count

from rondo.callbacks import Hooks
from rondo.checkpoint.paths import Location
from rondo.checkpoint.run_lock import locked
from rondo.config.builder import AlgorithmConfig
from rondo.config.resources import requests_of
from rondo.errors import ConfigError
from rondo.experiments.overview import Overview
from rondo.experiments.plan import Plan, is_saved
from rondo.experiments.processes import RunProcess
from rondo.experiments.variants import about_variant
from rondo.experiments.worker import Job
from rondo.interrupts import StopRequests
from rondo.training.auto_runners import with_runners_chosen
from rondo.training.stopping import StopCriteria

_TICK = 0.1  # Seconds between looks at the processes.


class Experiment:
    """The runs with these `configs`, of those in a folder's plan. Making it writes nothing, and
    builds each variant that has work left, so that any mistake shows before a run starts.

    `at_once` runs train at a time; by default, as many as the cores have room for.
    """

    def __init__(
        self,
        folder: Location,
        plan: Plan,
        configs: Mapping[str, AlgorithmConfig],
        at_once: int | None = None,
        trusted: bool = False,
    ) -> None:
        self.folder, self._plan, self.names = folder, plan, list(configs)
        self._jobs = [
            Job(name, folder / name, config, plan.runs[name].limits, trusted)
            for name, config in configs.items()
            if plan.runs[name].stop_reason is None or not is_saved(folder / name)
        ]
        self._choose_runners(min(at_once or cpu_count(), len(self._jobs)))
        variants = {_variant_of(job.name): job for job in self._jobs}
        cores = max((_rehearse(name, job) for name, job in variants.items()), default=1)
        self._at_once = max(1, min(at_once or cpu_count() // cores, len(self._jobs)))
        if len(self._jobs) > self._at_once and not all(job.limits for job in self._jobs):
            raise ConfigError(
                f"With no limit, the first {self._at_once} of these {len(self._jobs)} runs would "
                "never make room for the rest. Give one, such as --stop-steps 1e5."
            )

    def _choose_runners(self, at_once: int) -> None:
        """Settle "auto" once for each variant, so that its seeds are runs of one config. The plan
        keeps the number for seeds that start later."""
        runs = self._plan.runs
        chosen = {
            _variant_of(name): run.chosen_runners
            for name, run in runs.items()
            if run.chosen_runners is not None and is_saved(self.folder / name)
        }
        for job in self._jobs:
            if job.config.num_env_runners != "auto":
                continue
            if (variant := _variant_of(job.name)) not in chosen:
                with about_variant(variant):
                    job.config.settings.check()
                    cores = max(1, cpu_count() // at_once)
                    timed = with_runners_chosen(job.config, Hooks([], {}), cores)
                chosen[variant] = timed.num_env_runners
            runs[job.name].chosen_runners = chosen[variant]
            job.config = job.config.copy().env_runners(num_env_runners=chosen[variant])

    def run(self) -> dict[str, str]:
        """Train the unfinished runs, and return the error of each that failed, by name.

        Ctrl-C and SIGTERM are raised once the runs in progress have been saved.
        """
        finished = len(self.names) - len(self._jobs)
        with locked(self.folder):
            for job in self._jobs:
                self._plan.runs[job.name].stop_reason = None
            self._plan.write(self.folder)
            pace = f"{self._at_once} at a time" if self._jobs else "nothing left to train"
            before = f", {finished:,} finished before" if finished else ""
            print(f"{len(self.names):,} runs in {self.folder}{before}; {pace}", flush=True)
            with (
                StopRequests(defer=True) as interrupted,
                closing(Overview(len(self.names), finished)) as overview,
            ):
                return self._schedule(interrupted, overview)

    def _schedule(self, interrupted: StopRequests, overview: Overview) -> dict[str, str]:
        waiting, running, errors = list(self._jobs), list[RunProcess](), {}
        share = max(1, cpu_count() // self._at_once)
        try:
            while running or (waiting and not interrupted):
                while waiting and len(running) < self._at_once and not interrupted:
                    running.append(RunProcess(waiting.pop(0), share))
                time.sleep(_TICK)
                for process in list(running):
                    if interrupted:
                        process.ask_to_stop()
                    if not process.has_ended():
                        continue
                    process.close()
                    running.remove(process)
                    if (reason := process.report.stop_reason) is not None:
                        self._plan.runs[process.name].stop_reason = reason
                        self._plan.write(self.folder)
                    elif interrupted:
                        continue
                    else:
                        errors[process.name] = process.report.error or ""
                    overview.ended(process.name, process.report)
                overview.show({process.name: process.report for process in running})
        finally:
            for process in running:
                process.close()
        return errors


def _variant_of(run: str) -> str:
    return run.rpartition("/")[0]


def _rehearse(variant: str, job: Job) -> int:
    """Build a run without training it, and return how many cores of this machine it keeps busy."""
    StopCriteria(**job.limits)  # type: ignore[arg-type]
    with about_variant(variant), job.config.build() as algo:
        algo.fit(episode_return=job.limits.get("episode_return"), iterations=0, progress=False)
        requests = requests_of(algo.config.settings).values()
    # Sampling, evaluating and learning take turns, and the main process is a learner.
    return max([1, *(r.count + (r.role == "learner") for r in requests if r.backend != "ray")])
