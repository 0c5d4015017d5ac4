"""Choosing the kind of workers that a request asks for. Each kind is imported only if it is."""

import importlib.util

from rondo.errors import ConfigError
from rondo.workers.pool import Request, Workers


def workers_for(request: Request, previous: object = None) -> Workers:
    """Workers of the requested backend, not yet started, to replace any `previous` ones."""
    if request.backend == "ray":
        if importlib.util.find_spec("ray") is None:
            raise ConfigError(
                "env_runner_backend='ray' needs Ray. "
                "In your clone of Rondo, run: pip install '.[ray]'"
            )
        from rondo.workers.actors import RayWorkers

        return RayWorkers(request, previous)
    from rondo.workers.processes import ProcessWorkers

    return ProcessWorkers(request)
