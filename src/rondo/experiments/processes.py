"""A run's process, as its experiment sees it."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import cloudpickle

from rondo.errors import printable
from rondo.experiments.worker import MARK, Job, Report
from rondo.workers.guard import Guard
from rondo.workers.pool import thread_limits

_PROGRAM = f"import rondo.registry as r; r.load('{Job.__module__}:main')()"


class RunProcess:
    """A process that does one job. Its output is passed on under the run's name, and it does not
    outlive this process by more than a few seconds."""

    def __init__(self, job: Job, cores: int) -> None:
        self.name, self.report = job.name, Report()
        message = cloudpickle.dumps(job)
        # The run must not take the cores of the others for idle ones.
        variables = {"LOKY_MAX_CPU_COUNT": str(cores), "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**thread_limits(cores), **os.environ, **variables},
            start_new_session=True,  # So Ctrl-C misses it, and its children can be killed with it.
        )
        self._guard = Guard([-self._process.pid])
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        assert self._process.stdin is not None
        self._input = self._process.stdin
        with suppress(OSError):  # It has died, which `has_ended` will find.
            self._input.write(message)
            self._input.flush()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                text, _, facts = line.decode(errors="replace").partition(MARK)
                with suppress(ValueError, OSError):
                    if facts:
                        self.report = self.report._replace(**json.loads(facts))
                    if text := text.rstrip():
                        sys.stderr.write(f"[{self.name}] {printable(text)}\n")

    def ask_to_stop(self) -> None:
        """Have it save and leave when its iteration ends."""
        with suppress(OSError):
            self._input.close()

    def has_ended(self) -> bool:
        """Whether the process is gone."""
        return self._process.poll() is not None

    def close(self) -> None:
        """End it at once, with all that it started, and complete `report`."""
        self._process.kill()
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        self._guard.stand_down()
        self.ask_to_stop()
        self._reader.join(1.0)  # Its runners may hold the pipe for a little longer.
        if status < 0 and self.report.stop_reason is None:
            cause = signal.strsignal(-status)
            self.report = self.report._replace(error=f"Its process got signal {-status} ({cause}).")
        elif self.report.stop_reason is None and self.report.error is None:
            self.report = self.report._replace(error=f"Its process exited with status {status}.")
