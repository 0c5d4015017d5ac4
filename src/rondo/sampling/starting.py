"""Choosing and starting the kind of runner group that a spec asks for."""

import dataclasses
import operator

from rondo.sampling.fault_tolerant import FaultTolerantRunnerGroup
from rondo.sampling.faults import Supervisor
from rondo.sampling.groups import LocalGroup, RunnerGroup
from rondo.sampling.spec import RunnerSpec
from rondo.workers.inline import InlineWorkers
from rondo.workers.starting import workers_for


def start_runners(
    spec: RunnerSpec, supervisor: Supervisor, replacing: RunnerGroup | None = None
) -> RunnerGroup:
    """A group whose envs are made. On any error, nothing is left running."""
    group: RunnerGroup
    if replacing is not None and replacing.env_spec.is_external:
        ports = replacing.foreach_env(operator.attrgetter("port"))
        spec = dataclasses.replace(spec, ports_in_use=tuple(ports))
    if spec.num_processes:
        previous = replacing.workers if isinstance(replacing, FaultTolerantRunnerGroup) else None
        group = FaultTolerantRunnerGroup(spec, workers_for(spec.request, previous), supervisor)
    elif spec.outlives_errors:
        group = FaultTolerantRunnerGroup(spec, InlineWorkers(), supervisor)
    else:
        group = LocalGroup(spec)
    try:
        group.meet_envs()
    except BaseException:
        group.close()
        raise
    return group
