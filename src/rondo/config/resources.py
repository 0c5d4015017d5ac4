"""The workers that a run's settings ask for."""

from rondo.config.settings import Settings
from rondo.workers.pool import Request


def requests_of(settings: Settings) -> dict[str, Request]:
    """By role, in the order of a Tune trial's bundles, whose first is the main process's."""
    runner = settings.num_cpus_per_env_runner, settings.num_gpus_per_env_runner
    wanted = {
        "runner": (settings.num_env_runners, *runner),
        "evaluation runner": (settings.evaluation_num_env_runners, *runner),
        # The main process is the first learner.
        "learner": (max(0, settings.num_learners - 1), None, settings.gpus_per_learner),
    }
    backend, timeout = settings.env_runner_backend, settings.placement_timeout_s
    requests, first_bundle = {}, 1
    for role, (count, cpus, gpus) in wanted.items():
        requests[role] = Request(role, count, backend, cpus, gpus, timeout, first_bundle)
        first_bundle += count
    return requests
