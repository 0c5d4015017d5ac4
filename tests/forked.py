"""Worker processes for the tests, forked from one that has imported Rondo and done nothing else.

A real worker spends three seconds on imports. The tests of starting one, and all that run a command
or a script, still start real ones.
"""

import multiprocessing
import os

from rondo.workers.child import serve

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.forked_imports"])


def _serve(variables, pipe, lifeline, start_method):
    os.environ.clear()
    os.environ.update(variables)
    serve(pipe, lifeline, os.getppid(), start_method)


class ForkedContext:
    """What `rondo.workers.processes` uses of loky's context."""

    Pipe = staticmethod(_CONTEXT.Pipe)

    @staticmethod
    def Process(target, args, env):
        assert target is serve
        pipe, lifeline, _, start_method = args
        return _CONTEXT.Process(
            target=_serve, args=(os.environ | env, pipe, lifeline, start_method)
        )
