"""Choosing the kind of workers that a request asks for. Each kind is imported only if it is."""

import importlib.util

from rondo.errors import ConfigError
from rondo.workers.pool import Request, Workers


def workers_for(request: Request, previous: object = None) -> Workers:
    if request.backend == "ray":
        if importlib.util.find_spec("ray") is None:
            raise ConfigError("env_runner_backend='ray' needs Ray: pip install 'rondo-rl[ray]'")
        from rondo.workers.actors import RayWorkers

        return RayWorkers(request, previous)
    from rondo.workers.processes import ProcessWorkers

    return ProcessWorkers(request)
