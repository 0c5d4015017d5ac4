"""How the learning references are run and judged."""

import pytest

from benchmarks.learning.__main__ import Outcome, is_met, outcomes_of, run
from benchmarks.learning.references import REFERENCES, Reference
from benchmarks.learning.scores import Score


@pytest.mark.parametrize(
    ("scores", "seeds_run", "met"),
    [
        ([9, 9, 9, 9, 0], 4, True),
        ([9, 0, 9, 9, 9], 5, True),
        ([9, 0, 9, 9, 0], 5, False),
        ([9, 9, 0], 2, True),
        ([0, 9, 0], 3, False),
    ],
)
def test_all_seeds_but_one_must_reach_the_mark(scores, seeds_run, met):
    reference = Reference(("PPO", "CartPole-v1"), mark=9, budget=1, seeds=len(scores))
    outcomes = outcomes_of(reference, None, lambda seed: Outcome(Score(scores[seed], ""), 0))
    assert (len(outcomes), is_met(reference, outcomes)) == (seeds_run, met)


def test_a_run_is_scored_once_after_the_last_iteration_that_fits_its_budget():
    scored = []

    def scorer(algo, steps):
        scored.append((algo.iteration, steps))
        return Score(0, "")

    run(Reference(("A2C", "CartPole-v1"), 0, 5000, scorer), seed=0)
    assert scored == [(2, 4096)]


def test_every_references_config_loads():
    for reference in REFERENCES.values():
        if reference.dataset is None and not callable(reference.source):  # Those may pre-train.
            assert reference.config(seed=3).seed == 3
