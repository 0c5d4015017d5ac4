"""Measure the seconds from a cold process until 100 episodes average a mark.

On Python envs those are the last training episodes; Rondo's PPO keeps its defaults, and its peers
use tuned settings. On compiled envs they are greedy episodes played while the clock stands still,
and every library has the same settings. Run it on a quiet machine.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict

from benchmarks import output
from benchmarks.errors import BenchmarkError
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.launch import Launcher, available
from benchmarks.speed.tuned import GOALS, WINDOW, Outcome

Row = Mapping[str, Sequence[Outcome]]  # by library, a seed each; none means that it failed

_GRACE_S = 180  # The cap is checked between batches, and a library takes time to shut down.


def median_seconds(outcomes: Sequence[Outcome]) -> float:
    """A run that fell short counts as endless, so the median is never that of the lucky seeds."""
    return statistics.median(each.seconds if each.reached else math.inf for each in outcomes)


def race(goal: str, launchers: Sequence[Launcher], seeds: Sequence[int], cap: float) -> Row:
    """Alternate the libraries. One leaves once so many seeds fell short that its median must."""
    row: dict[str, list[Outcome]] = {launcher.library: [] for launcher in launchers}
    running = list(launchers)
    for seed in seeds:
        for launcher in list(running):
            outcomes = row[launcher.library]
            try:
                outcomes.append(_run(launcher, goal, seed, cap))
            except BenchmarkError as error:
                output.say(str(error))
                outcomes.clear()
                running.remove(launcher)
                continue
            output.say(f"{goal}, seed {seed}, {launcher.library}: {describe(outcomes[-1])}")
            if sum(not each.reached for each in outcomes) >= len(seeds) / 2:
                running.remove(launcher)
    return row


def _run(launcher: Launcher, goal: str, seed: int, cap: float) -> Outcome:
    arguments = launcher.library, goal, f"--seed={seed}", f"--cap={cap}"
    options = {"timeout": cap + _GRACE_S, "cached": GOALS[goal].cached}
    return Outcome(**launcher.run("benchmarks.speed.scored_run", *arguments, **options))


def _fill_caches(goal: str, launchers: Sequence[Launcher], cap: float) -> None:
    """Have those that compile do so, in a run that does not count."""
    for launcher in launchers:
        with suppress(BenchmarkError):  # The race meets the same failure, and reports it.
            if GOALS[goal].workload:
                _run(launcher, goal, 0, cap)
            elif launcher.library == "rondo":
                launcher.measure("ppo", 0, None, smoke=True)


def describe(outcome: Outcome) -> str:
    if outcome.reached:
        return f"{outcome.seconds:.1f} s"
    best = "" if outcome.best_mean is None else f" (best {outcome.best_mean:.0f})"
    return f"not reached in {outcome.seconds:.0f} s{best}"


def markdown(rows: Mapping[str, Row], machine: str) -> str:
    lines = [
        [GOALS[name].title, CONTENDERS[library].title, *_cells(outcomes)]
        for name, row in rows.items()
        for library, outcomes in row.items()
    ]
    header = "Goal", "Library", "Median", "Seeds that reached it", "Their median steps", "Each seed"
    title = (
        f"From process start until {WINDOW} episodes average the mark: the last ones of training "
        "on Python envs, and greedy ones on compiled envs."
    )
    return f"{title}\n\n{output.grid(header, lines)}\n\n- Machine: {machine}"


def _cells(outcomes: Sequence[Outcome]) -> list[str]:
    if not outcomes:
        return ["failed", "", "", ""]
    median, steps = median_seconds(outcomes), [each.steps for each in outcomes if each.reached]
    shortest = min((each.seconds for each in outcomes if not each.reached), default=0)
    return [
        f"{median:.1f} s" if math.isfinite(median) else f"not reached in {shortest:.0f} s",
        f"{len(steps)} of {len(outcomes)}",
        output.three_digits(statistics.median(steps)) if steps else "",
        "; ".join(map(describe, outcomes)),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every library ran, whether or not it reached the mark."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.time_to_score", description=__doc__
    )
    known = list(dict.fromkeys(name for goal in GOALS.values() for name in goal.settings))
    caps = ", ".join(f"{goal.cap_seconds} on {name}" for name, goal in GOALS.items())
    add = parser.add_argument
    add("--libraries", nargs="+", choices=known, default=known, help="default: all")
    add("--seeds", nargs="+", type=int, default=list(range(5)), help="default: 0 to 4")
    add("--cap", type=output.positive, metavar="SECONDS", help=f"for each run (default: {caps})")
    args = output.parse(parser, GOALS, argv)
    plan = {
        goal: [name for name in GOALS[goal].settings if name in args.libraries]
        for goal in args.names
    }
    launchers = available(name for names in plan.values() for name in names)

    rows, saved, text = {}, {}, ""
    for goal, names in plan.items():
        cap = args.cap or GOALS[goal].cap_seconds
        field = [launchers[name] for name in names if name in launchers]
        if GOALS[goal].cached:
            _fill_caches(goal, field, cap)
        # With empty caches nearly all of the time is compiling, which no seed changes.
        row = race(goal, field, args.seeds if GOALS[goal].cached else args.seeds[:1], cap)
        rows[goal] = {name: row.get(name, []) for name in names}
        outcomes = {name: list(map(asdict, runs)) for name, runs in rows[goal].items()}
        saved[goal] = {"cap_seconds": cap, "outcomes": outcomes}
        text = markdown(rows, output.machine())
        output.save(args.json, {"seeds": args.seeds, "goals": saved}, text)
    print(text)
    return 0 if all(runs for row in rows.values() for runs in row.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
