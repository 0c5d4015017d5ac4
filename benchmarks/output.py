"""How the benchmarks report: progress as it comes, then Markdown and JSON."""

import argparse
import json
import os
import platform
import statistics
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)  # stdout holds the tables alone


def machine() -> str:
    from rondo.fused.kernels.vectors import LANES  # The peers import this module without Rondo.

    processor, cores = platform.processor() or platform.machine(), os.cpu_count()
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                processor = line.partition(":")[2].strip()
                break
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor}, {cores} cores, {system}, {LANES * 32}-bit vectors"


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def with_range(values: Sequence[float]) -> str:
    """The median, and the least and greatest where there are several."""
    median, low, high = map(three_digits, (statistics.median(values), min(values), max(values)))
    return f"{median} ({low} to {high})" if len(values) > 1 else median


def grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))


def save(path: Path | None, figures: dict[str, Any], markdown: str) -> None:
    """Called after each row, so that an interrupted run keeps what it has measured."""
    if path is not None:
        path.write_text(json.dumps({"machine": machine(), **figures}, indent=2) + "\n")
        path.with_suffix(".md").write_text(markdown + "\n")


def parse(
    parser: argparse.ArgumentParser, names: Collection[str], argv: Sequence[str] | None
) -> argparse.Namespace:
    """Add what every benchmark takes, the names of its rows and `--json`, and parse."""
    known = ", ".join(names)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save every measurement, and beside it the tables"
    )
    args = parser.parse_args(argv)
    # Not `choices`, which before Python 3.12 would refuse an empty list.
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"unknown name {unknown[0]!r} (choose from {known})")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    if args.json and args.json.suffix != ".json":
        parser.error("--json: the file's name must end in .json")
    args.names = args.names or list(names)
    return args


def positive(text: str) -> int:
    """An argument type."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
