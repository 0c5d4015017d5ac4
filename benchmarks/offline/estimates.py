"""How often the intervals of `rondo.estimate` hold a policy's true value, and how far off it is.

The problem is a customer whose loyalty fades. An offer pays today only if loyalty is low, and
raises it for later days. The true value is the mean of a million simulated episodes.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import rondo

ESTIMATORS, LEAST_COVERED, EPISODES = ("wis", "fqe", "dr"), 0.85, 500
_NOISE = 0.4  # Of a logged discount. For offers, it is the share of choices made at random.


def offer(loyalty: np.ndarray) -> np.ndarray:
    """The policy under test: the less loyal the customer, the larger the offer, from 0 to 2."""
    return np.digitize(-loyalty, [-0.7, -0.4])


def discount(loyalty: np.ndarray) -> np.ndarray:
    """The same as a quantity."""
    return 2 * (1 - loyalty)


@dataclass(frozen=True)
class Problem:
    horizon: int
    policy: Callable[[np.ndarray], np.ndarray] = offer
    has_probabilities: bool = True

    def _behave(self, loyalty: np.ndarray, generator: np.random.Generator) -> list[np.ndarray]:
        """The actions of a stingier and noisier policy, and their probabilities."""
        usual = self.policy(loyalty + 0.1)
        if self.policy is discount:
            z = generator.standard_normal(len(usual))
            return [usual + _NOISE * z, np.exp(-z * z / 2) / (_NOISE * np.sqrt(2 * np.pi))]
        is_random = generator.random(len(usual)) < _NOISE
        taken = np.where(is_random, generator.integers(3, size=len(usual)), usual)
        return [taken, _NOISE / 3 + (1 - _NOISE) * (taken == usual)]

    def play(self, episodes: int, seed: int, is_logged: bool = True):
        generator = np.random.default_rng(seed)
        loyalty = generator.random(episodes)
        for step in range(self.horizon):
            own = self.policy(loyalty), None
            actions, chances = self._behave(loyalty, generator) if is_logged else own
            rewards = generator.normal(10 * loyalty**2 + actions * (4 - 6 * loyalty))
            row = {"eps_id": np.arange(episodes), "t": step, "obs": loyalty, "actions": actions}
            yield row | {"rewards": rewards, "action_prob": chances}
            drift = 0.1 * actions + 0.05 * generator.standard_normal(episodes)
            loyalty = (0.8 * loyalty + drift).clip(0, 1)

    def truth(self, episodes: int = 10**6) -> float:
        return sum(step["rewards"].mean() for step in self.play(episodes, 2**31, is_logged=False))

    def estimate(self, seed: int, episodes: int = EPISODES) -> dict:
        log = pd.concat(map(pd.DataFrame, self.play(episodes, seed)))
        log = log if self.has_probabilities else log.drop(columns="action_prob")
        return rondo.estimate(lambda row: self.policy(np.float64(row[0])), log, seed=seed)


PROBLEMS = {
    **{f"offers-{horizon}": Problem(horizon) for horizon in (1, 5, 20)},
    "offers-5-unlogged": Problem(5, has_probabilities=False),
    "discounts-5": Problem(5, discount),
}


def main() -> int:
    """Return 0 if every estimator's intervals hold the truth often enough."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.offline.estimates", description=__doc__
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROBLEMS))
    parser.add_argument("--logs", type=int, default=100)
    args, is_met = parser.parse_args(), True
    logging.getLogger("rondo").setLevel(logging.ERROR)
    print(f"| Problem | True value | The log's | Effective episodes | {' | '.join(ESTIMATORS)} |")
    print("| --- " * 7 + "|")
    for name in args.names or PROBLEMS:
        truth = PROBLEMS[name].truth()
        found = [PROBLEMS[name].estimate(seed) for seed in range(args.logs)]
        cells = [
            f"`{name}`",
            f"{truth:.2f}",
            f"{np.mean([f['logged']['value'] for f in found]):.2f}",
        ]
        cells.append(f"{np.median([f['effective_sample_size'] for f in found]):.0f}")
        for estimator in ESTIMATORS:
            covered = sum(f[estimator]["low"] <= truth <= f[estimator]["high"] for f in found)
            error = np.sqrt(np.mean([(f[estimator]["value"] - truth) ** 2 for f in found]))
            cells.append(f"{covered}; {error:.2f}")
            is_met &= covered >= LEAST_COVERED * args.logs
        print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
