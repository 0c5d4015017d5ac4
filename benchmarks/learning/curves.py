"""Run one learning reference of each algorithm, and draw its curves.

The points are kept in a JSON file beside the picture, so that a run of some names redraws all.
"""

import argparse
import json
from pathlib import Path

from benchmarks.learning.__main__ import Outcome, markdown, outcomes_of, run
from benchmarks.learning.references import REFERENCES
from rondo import Algorithm
from rondo.reporting.metrics import Result

PICTURE = Path(__file__).parents[2] / "docs" / "curves.png"
DRAWN = (
    *("ppo-cartpole", "a2c-cartpole", "a3c-2-runners", "impala-2-runners", "appo-2-runners"),
    *("dqn-cartpole", "sac-pendulum", "td3-pendulum", "bc-cartpole", "marwil-cartpole"),
    *("mappo-spread", "maddpg-speaker-listener"),
)
Curve = list[tuple[int, float]]


def measure(name: str, seeds: list[int] | None) -> list[Curve]:
    """At 30 points of the budget, the training mean; offline, that of 10 greedy episodes."""
    reference, curves = REFERENCES[name], list[Curve]()

    def watch(algo: Algorithm, result: Result) -> None:
        steps = result["num_env_steps_sampled_lifetime"]
        if 30 * steps > len(curves[-1]) * reference.budget:
            scores = algo.evaluate(10, seed=0) if algo.config.settings.dataset else result
            if (mean := scores["env_runners"]["episode_return_mean"]) is not None:
                curves[-1].append((steps, round(mean, 1)))

    def one(seed: int) -> Outcome:
        curves.append([])
        return run(reference, seed, watch)

    print(markdown({name: outcomes_of(reference, seeds, one)}), flush=True)
    return curves


def draw(curves: dict[str, list[Curve]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for name, axes in zip(DRAWN, figure.subplots(3, 4).flat, strict=True):
        for curve in curves.get(name, []):
            steps = [step / 1000 for step, _ in curve]
            axes.plot(steps, [mean for _, mean in curve], marker="o", markevery=[-1], markersize=4)
        axes.set_title(name, fontsize=10)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("thousand env steps (offline: rows)", fontsize=10)
    figure.supylabel("mean return", fontsize=10)
    figure.savefig(PICTURE, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.learning.curves", description=__doc__
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(DRAWN))
    parser.add_argument("--seeds", nargs="+", type=int, help="default: the reference's own")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in REFERENCES]:
        parser.error(f"unknown reference {unknown[0]!r}")
    points = PICTURE.with_suffix(".json")
    for name in args.names or DRAWN:
        measured = measure(name, args.seeds)
        if name in DRAWN:
            curves = (json.loads(points.read_text()) if points.exists() else {}) | {name: measured}
            points.write_text(json.dumps(curves) + "\n")
            draw(curves)


if __name__ == "__main__":
    main()
