"""Train each learning reference until it reaches its mark, and print the steps that it took."""

import argparse
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.references import REFERENCES, Reference
from benchmarks.scores import Score, training_mean
from rondo import RondoError


@dataclass(frozen=True)
class Outcome:
    steps: int | None  # None if the mark was not reached.
    best: Score | None
    seconds: float

    def __str__(self) -> str:
        if self.steps is not None:
            return f"{self.steps / 1000:,.0f}k"
        return f"missed (best {self.best.text})" if self.best else "missed"


def run(reference: Reference, seed: int, verbose: bool = False) -> Outcome:
    began, best = time.perf_counter(), None
    steps, next_check, last = 0, reference.interval, False
    with reference.config(seed).build() as algo:
        while not last:
            result, before = algo.train(), steps
            steps = result["num_env_steps_sampled_lifetime"]
            last = steps + (steps - before) > reference.within  # No room for another iteration.
            if steps < next_check and not last:
                continue
            next_check += reference.interval
            score = reference.scorer(algo, result, last)
            if verbose and (mean := training_mean(algo, result, last)):
                scored = f", score {score.text}" if score else ""
                _say(f"  {steps:,} steps: training mean {mean.text}{scored}")
            if score and score.value >= reference.mark and steps <= reference.within:
                return Outcome(steps, score, time.perf_counter() - began)
            if score and (best is None or score.value > best.value):
                best = score
    return Outcome(None, best, time.perf_counter() - began)


def is_met(reference: Reference, outcomes: Sequence[Outcome]) -> bool:
    reached = [outcome.steps for outcome in outcomes if outcome.steps is not None]
    if reference.mean_within is not None:
        return len(reached) == len(outcomes) and fmean(reached) <= reference.mean_within
    return len(reached) * reference.seeds >= len(outcomes) * (reference.seeds - 1)


def markdown(rows: Mapping[str, Sequence[Outcome]]) -> str:
    header = ["Reference", "Mark", "Within", "Steps to the mark, by seed", "Seconds a seed", "Met"]
    lines = [header, ["---"] * len(header)]
    for name, outcomes in rows.items():
        reference = REFERENCES[name]
        mean = reference.mean_within
        lines.append(
            [
                name,
                reference.mark_text or f"{reference.mark:,}",
                f"{mean / 1000:g}k on average" if mean else f"{reference.within / 1000:,g}k",
                ", ".join(map(str, outcomes)),
                f"{fmean(outcome.seconds for outcome in outcomes):.0f}",
                "yes" if is_met(reference, outcomes) else "no",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    known = ", ".join(REFERENCES)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 0 to 4; 0 to 2 if slow")
    parser.add_argument("--verbose", action="store_true", help="report every check")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.names if name not in REFERENCES]:
        parser.error(f"unknown reference {unknown[0]!r} (choose from {known})")
    if args.seeds and min(args.seeds) < 0:
        parser.error("--seeds must be 0 or more")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every reference ran and was met."""
    args = _parse(argv)
    names, rows = dict.fromkeys(args.names or REFERENCES), dict[str, list[Outcome]]()
    for name in names:
        reference, outcomes = REFERENCES[name], []
        try:
            for seed in args.seeds or range(reference.seeds):
                outcomes.append(outcome := run(reference, seed, args.verbose))
                score = f", score {outcome.best.text}" if outcome.steps and outcome.best else ""
                _say(f"{name}, seed {seed}: {outcome}{score}, {outcome.seconds:.0f} s")
        except RondoError as error:  # Such as an env that is not installed: the others still run.
            _say(f"{name} failed: {error}")
        else:
            rows[name] = outcomes
    print(markdown(rows))
    return 0 if all(name in rows and is_met(REFERENCES[name], rows[name]) for name in names) else 1


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)  # stdout holds the table alone


if __name__ == "__main__":
    sys.exit(main())
