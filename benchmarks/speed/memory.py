"""Memory in MiB, as Linux counts it."""

import os
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")


def tree_pss(proc: Path = _PROC, root: int | None = None) -> float | None:
    """The proportional set size of a process and its descendants; None without Linux's files."""
    root = root or os.getpid()
    if not (proc / str(root) / "smaps_rollup").exists():
        return None
    children: dict[int, list[int]] = {}
    for status in proc.glob("[0-9]*/status"):
        with suppress(OSError):  # It ended meanwhile.
            children.setdefault(_field(status, "PPid"), []).append(int(status.parent.name))
    kibibytes, waiting = 0, [root]
    while waiting:
        pid = waiting.pop()
        waiting += children.get(pid, [])
        with suppress(OSError):
            kibibytes += _field(proc / str(pid) / "smaps_rollup", "Pss")
    return kibibytes / 1024


def forget_peak() -> None:
    (_PROC / "self" / "clear_refs").write_text("5")


def peak() -> float:
    """The most that this process has had resident since `forget_peak`."""
    return _field(_PROC / "self" / "status", "VmHWM") / 1024


def _field(file: Path, name: str) -> int:
    lines = file.read_text(errors="replace").splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)
