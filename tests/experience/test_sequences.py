"""Sequences from replay, on random histories, against the rows that went in."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondo.experience.replay import Replay
from rondo.experience.samplers import SequenceSampler
from tests.experience.test_replay import EXAMPLE, alphas, capacities, deliveries, filled, follow
from tests.experience.test_tables import histories
from tests.support import rows_of

lengths = st.integers(1, 4)


@settings(max_examples=120)
@given(
    histories, histories, capacities, lengths, st.integers(0, 3), lengths, st.integers(0, 2), alphas
)
def test_a_sequence_is_consecutive_steps_of_one_episode(
    one, other, capacity, length, burn_in, n_step, history, alpha
):
    ring, rows = Replay(EXAMPLE, capacity, alpha), {}
    for table in deliveries(one, other):
        ring.add(table)
        rows |= {row.obs: row for row in rows_of(table)}
    sampler = SequenceSampler(ring, history, length, burn_in)
    if (sampled := sampler.sample(np.random.default_rng(0), 60, n_step, 0.5)) is None:
        return
    sequences = sampled.sequences
    seen = [tuple(obs) for obs in ring.columns["obs"][sequences.rows]]
    assert 60 <= len(sampled.rows) < 60 + length
    assert ring.history(sequences.rows, history)[1].all()
    ends = sequences.lengths.cumsum()
    for start, end in zip(ends - sequences.lengths, ends, strict=True):
        assert [rows[obs].next_obs for obs in seen[start : end - 1]] == seen[start + 1 : end]
        counted = sequences.now[(start <= sequences.now) & (sequences.now < end)]
        assert 1 <= len(counted) == counted[-1] - counted[0] + 1 <= length
        assert counted[0] - start <= burn_in
    for index, (now, later) in enumerate(zip(sequences.now, sequences.next, strict=True)):
        total, discount, reached = follow(rows, seen[now], n_step, 0.5)
        assert (sampled.rewards[index], sampled.discounts[index]) == pytest.approx(
            (total, discount)
        )
        assert seen[later] == (reached or seen[now])
        assert np.searchsorted(ends, now, "right") == np.searchsorted(ends, later, "right")


def test_burn_in_is_whole_wherever_the_episode_has_the_steps():
    ring = filled(["observe"] * 30)
    sampled = SequenceSampler(ring, 0, 4, 3).sample(np.random.default_rng(0), 400, 1, 0.9)
    sequences = sampled.sequences
    starts = sequences.lengths.cumsum() - sequences.lengths
    firsts = sequences.now[np.searchsorted(sequences.now, starts)]
    assert (firsts - starts == np.minimum(3, sequences.rows[firsts])).all()


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_weights_make_every_step_count_alike(alpha):
    ring = filled(["observe"] * 12, alpha=alpha)
    count = len(ring) - 1
    if alpha:
        ring.priorities.update(np.arange(count), np.linspace(1, 9, count))
    sampled = SequenceSampler(ring, 0, 5, 2).sample(np.random.default_rng(0), 200_000, 1, 0.9)
    drawn = np.bincount(sampled.rows)
    assert drawn[0] < 0.7 * drawn[count // 2]
    shares = np.bincount(sampled.rows, sampled.weights) / sampled.weights.sum()
    assert shares == pytest.approx(1 / count, rel=0.04)
