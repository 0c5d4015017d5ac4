"""Replay, on random histories, against a plain loop over the rows that went in."""

from itertools import zip_longest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondo import ConfigError, PolicySpec
from rondo.experience.priorities import Priorities
from rondo.experience.replay import Replay
from rondo.experience.samplers import StepSampler
from rondo.maths.trees import leaves
from tests.experience.test_tables import fractions, histories, through_json
from tests.experience.test_tables import replay as write
from tests.support import DQN, MADDPG, learner_of, rows_of
from tests.toy_envs import AnySpaces, ParallelGame, box

EXAMPLE = {
    "obs": np.zeros((1, 1), np.float32),
    "actions": np.zeros(1, np.int64),
    "rewards": np.zeros(1, np.float32),
}
alphas = st.sampled_from([None, 0.6])
capacities = st.sampled_from([1, 2, 5, 9, 16, 200])


def deliveries(*by_runner):
    """The runners' tables in turns. No two observations are alike."""
    for tables in zip_longest(*(write(history)[0] for history in by_runner)):
        for runner, table in enumerate(tables):
            if table is not None:
                for part in table.columns, table.tail:
                    part["obs"] = part["obs"] + 1000 * runner
                    part["slots"] = part["slots"] + 3 * runner
                yield table


def follow(rows, obs, n_step, gamma):
    """The reward sum, the discount and the observation that up to n steps lead to."""
    total, discount = 0.0, 1.0
    for _ in range(n_step):
        if obs not in rows:
            break
        total += discount * rows[obs].reward
        if rows[obs].terminated:
            return total, 0.0, None
        obs, discount = rows[obs].next_obs, discount * gamma
    return total, discount, obs


@settings(max_examples=150)
@given(histories, histories, capacities, st.integers(1, 4), fractions, alphas, st.booleans())
def test_samples_match_a_plain_loop(one, other, capacity, n_step, gamma, alpha, restoring):
    ring, rows, order = Replay(EXAMPLE, capacity, alpha), {}, []
    for table in deliveries(one, other):
        ring.add(table)
        if restoring:
            state, ring = through_json(ring.get_state()), Replay(EXAMPLE, capacity, alpha)
            ring.set_state(state)
        rows |= {row.obs: row for row in rows_of(table)}
        held = order[-capacity:]
        arrived = [(obs,) for part in (table.columns, table.tail) for (obs,) in part["obs"]]
        order += [obs for obs in arrived if obs not in held]
        assert len(ring) == min(capacity, len(order))

        sampled = StepSampler(ring).sample(np.random.default_rng(0), 1500, n_step, gamma)
        closed = rows.keys() & order[-capacity:]
        if sampled is None:
            assert not closed
            continue
        seen, firsts = ring.columns["obs"], np.unique(sampled.rows, return_index=True)[1]
        assert {tuple(seen[row]) for row in sampled.rows[firsts]} == closed
        for i in firsts:
            obs = tuple(seen[sampled.rows[i]])
            total, discount, reached = follow(rows, obs, n_step, gamma)
            assert ring.columns["actions"][sampled.rows[i]] == rows[obs].action
            assert (sampled.rewards[i], sampled.discounts[i]) == pytest.approx((total, discount))
            assert reached in (None, tuple(seen[sampled.next_rows[i]]))
        assert (sampled.weights == 1).all()


def filled(fates, capacity=100, alpha=None):
    """One agent's steps, with a cut after each. Observation n arrives with a reward of n / 2."""
    ring = Replay(EXAMPLE, capacity, alpha)
    for table in deliveries([((fate, "wait", "wait"), True) for fate in fates]):
        ring.add(table)
    return ring


def outcomes(ring, n_step=3):
    sampled, seen = (
        StepSampler(ring).sample(np.random.default_rng(0), 300, n_step, 0.5),
        ring.columns["obs"],
    )
    parts = sampled.rewards, sampled.discounts, seen[sampled.next_rows, 0]
    return dict(zip(seen[sampled.rows, 0], zip(*parts, strict=True), strict=True))


def test_three_steps_by_hand_across_a_wait_a_truncation_and_the_wrap():
    fates = ["observe"] * 4 + ["wait", "observe", "truncate", "observe"]
    assert outcomes(filled(fates, capacity=7)) == {
        2: (1.5 + 2 / 2 + 2.5 / 4, 0.125, 5),
        3: (2 + 2.5 / 2 + 3 / 4, 0.125, 6),
        4: (2.5 + 3 / 2, 0.25, 6),
        5: (3, 0.5, 6),
        7: (4, 0.5, 8),
    }


def test_a_smaller_ring_takes_the_newest_of_a_state():
    large, small = filled(["observe"] * 9, alpha=0.5), Replay(EXAMPLE, 4, 0.5)
    small.set_state(large.get_state())
    assert outcomes(small) == {obs: outcomes(large)[obs] for obs in (6, 7, 8)}


def test_priorities_set_the_shares_and_the_weights():
    ring = filled(["observe"] * 5, alpha=0.5)
    ring.priorities.update(np.arange(4), np.array([1.0, -4.0, 9.0, 16.0]))
    restored = Replay(EXAMPLE, 100, 0.5)
    restored.set_state(ring.get_state())
    for own in ring, restored:
        sampled = StepSampler(own).sample(np.random.default_rng(0), 20_000, 1, 0.9, beta=0.5)
        assert np.bincount(sampled.rows) / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
        np.testing.assert_allclose(sampled.weights, (sampled.rows + 1.0) ** -0.5, rtol=1e-4)


@pytest.mark.parametrize("capacity", [3, 17, 1000])
def test_a_new_entry_gets_the_highest_priority_so_far(capacity):
    priorities, rows = Priorities(capacity, 1.0), np.array([0, capacity // 2, capacity - 1])
    priorities.update(rows[:2], np.array([1.0, 6.0]))
    priorities.update(rows[1:2], np.array([3.0]))
    priorities.admit(rows[2:], np.array([True]))
    drawn = priorities.draw(np.random.default_rng(0), 20_000)
    assert [np.mean(drawn == row) for row in rows] == pytest.approx([0.1, 0.3, 0.6], abs=0.01)


@pytest.mark.parametrize("recipe", [DQN, MADDPG], ids=["DQN", "MADDPG"])
@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
def test_the_default_capacity_shrinks_to_the_budget_and_the_cost_is_true(start, recipe, kind):
    own = {"capacity": None, "max_bytes": 50_000, "type": kind}
    algo = start(recipe, lambda: AnySpaces(box(500)), replay_buffer_config=own, steps=48)
    report = algo.train()["learners"]["default_policy"]
    assert report["replay_capacity"] == report["replay_size"] == 24  # Each observation once.
    arrays = learner_of(algo).feed.replay.columns, learner_of(algo).feed.replay.next
    held = sum(leaf.nbytes for leaf in leaves(arrays)) + 24 * (8 if kind == "uniform" else 16)
    assert report["replay_bytes"] == held <= 50_000


@pytest.mark.parametrize("recipe", [DQN, MADDPG], ids=["DQN", "MADDPG"])
def test_a_capacity_that_cannot_fit_is_refused_with_the_figure(start, recipe):
    with pytest.raises(ConfigError, match=r"'default_policy' needs 40,0\d\d\.\d GB"):
        start(recipe, lambda: AnySpaces(box(10_000)), replay_buffer_config={"capacity": 10**9})


def test_replays_share_the_machine_and_a_frozen_policy_has_none(start, monkeypatch):
    monkeypatch.setattr("rondo.learning.memory_budget.machine_memory", lambda: 130_000)
    with pytest.raises(ConfigError, match="replay of policy 'b'"):
        start(DQN, ParallelGame, policies=["a", "b"])
    algo = start(DQN, ParallelGame, policies=["a", "b"], policies_to_train=["a"])
    assert learner_of(algo, "b") is None
    with pytest.raises(ConfigError, match="replay of policy 'c'"):
        algo.add_policy("c", PolicySpec())
    algo.remove_policy("a", policy_mapping={"*": "b"})
    algo.add_policy("c", PolicySpec())
    assert algo.trained_policies == ["c"]
