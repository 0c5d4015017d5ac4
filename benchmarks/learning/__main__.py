"""Train each learning reference for its budget, and score the policy that it ends with."""

import argparse
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from benchmarks.learning.references import REFERENCES, Reference
from benchmarks.learning.scores import Score
from rondo import Algorithm, RondoError
from rondo.reporting.metrics import Result


@dataclass(frozen=True)
class Outcome:
    score: Score
    seconds: float  # Of this process, for the training alone.


def run(
    reference: Reference, seed: int, watch: Callable[[Algorithm, Result], None] | None = None
) -> Outcome:
    """Train for as many whole iterations as fit in the budget. `watch` is given each one."""
    began, steps, iteration_steps = time.process_time(), 0, 0
    with reference.config(seed).build() as algo:
        while steps + iteration_steps <= reference.budget:
            result = algo.train()
            iteration_steps = result["num_env_steps_sampled_lifetime"] - steps
            steps += iteration_steps
            if watch is not None:
                watch(algo, result)
        seconds = time.process_time() - began
        return Outcome(reference.scorer(algo, steps), seconds)


def is_met(reference: Reference, outcomes: Sequence[Outcome]) -> bool:
    """Whether 4 of 5 seeds reach the mark, or 2 of 3 for a slow reference."""
    reached = sum(outcome.score.value >= reference.mark for outcome in outcomes)
    return reached * reference.seeds >= len(outcomes) * (reference.seeds - 1)


def outcomes_of(
    reference: Reference, seeds: Sequence[int] | None, one: Callable[[int], Outcome]
) -> list[Outcome]:
    """The outcomes of `seeds`. By default the last seed is left out if it cannot change a pass."""
    outcomes = [one(seed) for seed in seeds or range(reference.seeds - 1)]
    if not seeds and any(outcome.score.value < reference.mark for outcome in outcomes):
        outcomes.append(one(reference.seeds - 1))
    return outcomes


def markdown(rows: Mapping[str, Sequence[Outcome]]) -> str:
    header = ["Reference", "Budget", "Mark", "Scores, by seed", "CPU seconds a seed", "Met"]
    lines = [header, ["---"] * len(header)]
    for name, outcomes in rows.items():
        reference = REFERENCES[name]
        lines.append(
            [
                f"`{name}`",
                f"{reference.budget / 1000:,g}k",
                reference.mark_text or f"{reference.mark:,}",
                "; ".join(outcome.score.text for outcome in outcomes),
                f"{fmean(outcome.seconds for outcome in outcomes):.0f}",
                "yes" if is_met(reference, outcomes) else "no",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tell(algo: Algorithm, result: Result) -> None:
    steps, mean = (
        result["num_env_steps_sampled_lifetime"],
        result["env_runners"]["episode_return_mean"],
    )
    _say(f"  {steps:,} steps: training mean {mean}")


def _one(name: str, verbose: bool, seed: int) -> Outcome:
    outcome = run(REFERENCES[name], seed, _tell if verbose else None)
    _say(f"{name}, seed {seed}: {outcome.score.text}, {outcome.seconds:.0f} s")
    return outcome


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    known = ", ".join(REFERENCES)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: as many as decide the row")
    parser.add_argument("--verbose", action="store_true", help="report every iteration")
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
        try:
            rows[name] = outcomes_of(
                REFERENCES[name], args.seeds, partial(_one, name, args.verbose)
            )
        except RondoError as error:  # Such as an env that is not installed: the others still run.
            _say(f"{name} failed: {error}")
    print(markdown(rows))
    return 0 if all(name in rows and is_met(REFERENCES[name], rows[name]) for name in names) else 1


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)  # stdout holds the table alone


if __name__ == "__main__":
    sys.exit(main())
