"""Runs each measurement in a fresh process, so that no library inherits threads or caches."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks import peers, ray_guard
from benchmarks.errors import BenchmarkError
from benchmarks.output import say
from benchmarks.speed.contenders import CACHE_VARIABLE, CONTENDERS
from benchmarks.speed.stopwatch import Measurement

_ROOT = Path(__file__).resolve().parents[2]
_TIMEOUT_S = 600
_LOG_LINES_SHOWN = 25
_CACHE_VARIABLES = CACHE_VARIABLE, "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"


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
        self._python = [*prefix, python]

    def measure(
        self, workload: str, seed: int, threads: int | None, smoke: bool = False
    ) -> Measurement:
        arguments = [self.library, workload, f"--seed={seed}", *(["--smoke"] if smoke else [])]
        if threads is not None:
            arguments.append(f"--threads={threads}")
        return Measurement(**self.run("benchmarks.speed.stopwatch", *arguments))

    def run(
        self, module: str, *arguments: str, timeout: float = _TIMEOUT_S, cached: bool = True
    ) -> Any:
        """Return the JSON that `module` writes to `--out`. `--launched` tells it when it began.

        Unless `cached`, it finds none of the code that earlier processes have compiled.
        """
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            scratch = Path(folder)
            out, log = scratch / "measurement.json", scratch / "log"
            # Every library may use all the cores, whatever the shell says, and nothing but them.
            variables = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
            variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
            if not cached:
                variables |= dict.fromkeys(_CACHE_VARIABLES, str(scratch / "cache"))
            if self.contender.uses_ray:
                variables |= ray_guard.environment(scratch)
            command = [*self._python, "-m", module, *arguments]
            command += [f"--out={out}", f"--launched={time.time()}"]
            if failure := _run(command, variables, log, timeout):
                tail = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
                raise BenchmarkError("\n".join([f"{' '.join(arguments)} {failure}:", *tail]))
            return json.loads(out.read_text())


def available(libraries: Iterable[str]) -> dict[str, Launcher]:
    """Launchers for those that can run here, saying why the others cannot."""
    launchers = {}
    for library in dict.fromkeys(libraries):
        try:
            launchers[library] = Launcher(library)
        except BenchmarkError as error:
            say(f"Skipping {library}. {error}")
    return launchers


def _run(command: list[str], variables: dict[str, str], log: Path, timeout: float) -> str | None:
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
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"took over {timeout:g} s"
    finally:
        # Workers left behind would slow the next measurement.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return f"exited with status {status}" if status else None
