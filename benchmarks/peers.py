"""Installs each peer in an environment of its own, since their pins conflict with Rondo's."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.errors import BenchmarkError

FOLDER = Path(__file__).resolve().parent / ".peers"

_PRINT_VERSIONS = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"


def interpreter(name: str, requirements: Sequence[str]) -> Path:
    """Return the Python of the peer's environment, first installing what it lacks."""
    folder = FOLDER / name
    python = folder / "bin" / "python"
    if not _satisfies(python, requirements):
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        try:
            subprocess.run([sys.executable, "-m", "venv", folder.resolve()], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        except subprocess.CalledProcessError as error:
            raise BenchmarkError(f"Could not install {name} in {folder}.") from error
    return python


def _satisfies(python: Path, requirements: Sequence[str]) -> bool:
    """Ask the environment itself, so that a changed pin or an interrupted install is noticed."""
    if not python.exists():
        return False
    names = [re.split(r"\[|==", requirement)[0] for requirement in requirements]
    command = [python, "-c", _PRINT_VERSIONS, *names]
    found = subprocess.run(command, check=False, capture_output=True, text=True)
    versions = [version.partition("+")[0] for version in found.stdout.split()]  # 2.13.0+cpu
    return versions == [requirement.partition("==")[2] for requirement in requirements]
