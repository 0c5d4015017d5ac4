"""Runs each measurement in a fresh process, so that no library inherits threads or caches."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks import peers, ray_guard
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import BenchmarkError
from benchmarks.stopwatch import Measurement

_ROOT = Path(__file__).resolve().parent.parent
_TIMEOUT_S = 600
_LOG_LINES_SHOWN = 25


class Launcher:
    """Measures one library. Making it installs that library, where it is a missing peer."""

    def __init__(self, library: str) -> None:
        self.library = library
        self.contender = contender = CONTENDERS[library]
        # Checked first, so as not to install what could not run. pip stays outside the namespace.
        prefix = ray_guard.namespace_prefix() if contender.uses_ray else []
        python = sys.executable
        if contender.requirements:
            python = str(peers.interpreter(library, contender.requirements))
        self._command = [*prefix, python, "-m", "benchmarks.stopwatch", library]

    def measure(self, workload: str, seed: int, torch_threads: int | None) -> Measurement:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            scratch = Path(folder)
            out, log = scratch / "measurement.json", scratch / "log"
            command = [*self._command, workload, str(out), f"--seed={seed}"]
            if torch_threads is not None:
                command.append(f"--torch-threads={torch_threads}")
            # Every library runs on the CPU, whatever else the machine has.
            variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
            if self.contender.uses_ray:
                variables |= ray_guard.environment(scratch)
            if failure := _run(command, variables, log):
                tail = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
                raise BenchmarkError("\n".join([f"{self.library} on {workload} {failure}:", *tail]))
            return Measurement(**json.loads(out.read_text()))


def _run(command: list[str], variables: dict[str, str], log: Path) -> str | None:
    """Run the command to its end, and say how it failed, if it did."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=_ROOT,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        status = process.wait(_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return f"took over {_TIMEOUT_S} s"
    finally:
        # Workers left behind would slow the next measurement.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return f"exited with status {status}" if status else None
