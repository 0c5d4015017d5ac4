"""Choosing and starting the kind of runner group that a spec asks for."""

from rondo.sampling.groups import LocalGroup, RunnerGroup
from rondo.sampling.spec import RunnerSpec


def start_runners(spec: RunnerSpec) -> RunnerGroup:
    """A group whose envs are made. On any error, nothing is left running."""
    group: RunnerGroup
    if spec.num_processes:
        from rondo.sampling.processes import ProcessGroup

        group = ProcessGroup(spec)
    else:
        group = LocalGroup(spec)
    try:
        group.meet_envs()
    except BaseException:
        group.close()
        raise
    return group
