"""Draw the README's picture of speed from what `python -m benchmarks.speed --json` saved."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.errors import BenchmarkError
from benchmarks.output import three_digits
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.workloads import WORKLOADS

PICTURE = Path(__file__).parents[2] / "docs" / "speed.png"
Rates = Mapping[str, Mapping[str, float]]  # by workload and library

_OWN, _OTHERS, _INK = "#1f6fd6", "#b9c0c9", "#24292f"
_GAP = 0.8  # between workloads, in bars


def read(paths: Sequence[Path]) -> Rates:
    """Rondo and its peers. A workload comes whole from the last file that has it."""
    rates = {}
    for path in paths:
        saved = json.loads(path.read_text())
        if saved.get("smoke") or "workloads" not in saved:
            raise BenchmarkError(f"{path} does not hold a full run of benchmarks.speed.")
        for name, results in saved["workloads"].items():
            measured, libraries = results["steps_per_second"], ("rondo", *WORKLOADS[name].peers)
            rates[name] = {each: measured[each] for each in libraries if measured.get(each)}
    drawn = {name: rates[name] for name in WORKLOADS if "rondo" in rates.get(name, ())}
    if not drawn:
        raise BenchmarkError("Rondo was measured in none of these files.")
    return drawn


def draw(rates: Rates) -> Figure:
    """Rates span three orders of magnitude, so each workload has its own scale."""
    rows = sum(len(row) + _GAP for row in rates.values())
    figure = Figure(figsize=(8, 0.5 + 0.22 * rows), layout="constrained")
    axes, top = figure.subplots(), 0.0
    for name, row in rates.items():
        peers = {library: rate for library, rate in row.items() if library != "rondo"}
        axes.text(-0.42, top, name, va="center", weight="bold", color=_INK)
        for library in "rondo", *sorted(peers, key=peers.__getitem__, reverse=True):
            width, label = row[library] / max(row.values()), three_digits(row[library])
            if library == "rondo" and peers:
                ratio = row[library] / max(peers.values())
                is_rival = any(CONTENDERS[peer].requirements for peer in peers)
                label += f" ({ratio:.1f}x)" if is_rival else f" ({ratio:.0%})"
            axes.barh(top, width, 0.78, color=_OWN if library == "rondo" else _OTHERS)
            axes.text(-0.015, top, CONTENDERS[library].title, ha="right", va="center", color=_INK)
            axes.text(width + 0.012, top, label, va="center", color=_INK)
            top += 1
        top += _GAP
    axes.set(xlim=(-0.42, 1.28), ylim=(top - _GAP, -1))
    axes.set_axis_off()
    title = "Env steps a second while training, each workload on its own scale"
    axes.set_title(title, loc="left", color=_INK)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--out", type=Path, default=PICTURE, help="default: docs/speed.png")
    args = parser.parse_args(argv)
    try:
        draw(read(args.files)).savefig(args.out, dpi=100)
    except (BenchmarkError, OSError, json.JSONDecodeError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
