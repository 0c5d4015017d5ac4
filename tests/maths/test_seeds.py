"""No two episodes of a run share a seed, and a run's seed decides them all."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondo.maths.seeds import episode_seed
from tests.support import changed_policies, gathered, train
from tests.toy_envs import Counter, DictGame, ParallelGame, TurnGame

each_env = pytest.mark.parametrize("env", [Counter, ParallelGame, TurnGame, DictGame])


@settings(max_examples=5)
@given(st.integers(0, 2**63 - 1), st.integers(0, 2**30))
def test_episode_seeds_never_repeat(key, start):
    """Among this many random 31-bit numbers, some 20 pairs would be equal."""
    scattered = np.random.default_rng(start).choice(2**31, 200_000, replace=False)
    scattered = scattered[(scattered < start) | (scattered >= start + 100_000)]
    numbers = np.append(start + np.arange(100_000), scattered).astype(np.uint64)
    seeds = np.sort(episode_seed(key, numbers))
    assert np.diff(seeds).all()
    assert seeds[-1] < 2**31
    assert episode_seed(key, start) in seeds


@each_env
def test_no_two_episodes_share_a_seed(build, env):
    seeds = []
    for run_seed in 0, 1:
        algo = build(env, seed=run_seed, num_envs_per_env_runner=3, steps=60)
        algo.foreach_env(lambda env: env.seeds.clear())  # MAPPO resets one to look for a state().
        for _ in range(2):
            algo.train()
            algo.evaluate(5)
        seeds += gathered(algo, "seeds") + gathered(algo, "seeds", evaluation=True)
    assert len(seeds) == len(set(seeds)) > 60
    assert {type(seed) for seed in seeds} == {int}


@each_env
def test_the_same_seed_gives_the_same_run(build, env, compute):
    first, again, other = (build(env, seed=seed, compute=compute) for seed in (3, 3, 4))
    for algo in first, again, other:
        train(algo, 2)
    assert gathered(first, "ledger") == gathered(again, "ledger") != gathered(other, "ledger")
    assert not changed_policies(first.get_weights(), again.get_weights())
    assert changed_policies(first.get_weights(), other.get_weights())
