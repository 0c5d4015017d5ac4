"""Tables and advantages, on random histories, against plain loops."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondo.experience.table import Table
from rondo.experience.writer import TableWriter
from rondo.maths.returns import generalised_advantages
from tests.support import Row, rows_of

# What each of three slots does in a step, and whether the table is cut after it.
fates = st.sampled_from(["observe", "observe", "wait", "terminate", "truncate"])
histories = st.lists(st.tuples(st.tuples(fates, fates, fates), st.booleans()), max_size=20)
fractions = st.sampled_from([0.0, 0.5, 0.9, 1.0])


def through_json(state):
    def encode(array):
        return {"array": array.ravel().tolist(), "dtype": array.dtype.str, "shape": array.shape}

    def decode(value):
        if "array" not in value:
            return value
        return np.array(value["array"], value["dtype"]).reshape(value["shape"])

    return json.loads(json.dumps(state, default=encode), object_hook=decode)


def replay(history, restoring=False):
    """Drive a writer as a runner does. Returns its tables, and for each the rows it should hold.

    Observation n is (n,), is answered with action -n, and arrives with a reward of n / 2.
    """
    writer, numbers = TableWriter(), iter(range(1, 1000))
    latest, tables, expected, closed, pending = {}, [], [], [], []

    def look(slots, truncated):
        seen = [next(numbers) for _ in slots]
        first = [slot not in latest for slot in slots]
        for slot, n in zip(slots, seen, strict=True):
            if before := latest.pop(slot, None):
                closed.append(Row((before,), -before, n / 2, False, truncated, (n,)))
            if not truncated:
                latest[slot] = n
        obs = np.float32(seen)[:, None]
        return {"obs": obs, "slots": np.array(slots), "first": np.array(first)}, np.array(seen) / 2

    for step, cut in [*history, (("wait",) * 3, True)]:
        if pending:
            writer.write_decisions({"actions": -np.array([latest[slot] for slot in pending])})
        for slot in [slot for slot in latest if step[slot] == "terminate"]:
            before, reward = latest.pop(slot), next(numbers) / 2
            closed.append(Row((before,), -before, reward, True, False, ()))
            writer.terminate(slot, reward)
        if truncated := [slot for slot in latest if step[slot] == "truncate"]:
            writer.truncate(*look(truncated, truncated=True))
        # Slots 0 and 1 begin a new episode as soon as one ends; slot 2 sits a step out.
        pending = [s for s in range(3) if step[s] == "observe" or (s < 2 and step[s] != "wait")]
        if pending:
            writer.write_observations(*look(pending, truncated=False))
        if restoring:
            state, writer = through_json(writer.get_state()), TableWriter()
            writer.set_state(state)
        if cut:
            table = writer.cut(weights_version=len(tables))
            assert (table is None) == (not closed)
            if closed:
                tables.append(table)
                expected.append(sorted(closed))
                closed.clear()
    return tables, expected


def plain_advantages(rewards, values, successors, gamma, lambda_):
    advantages = [0.0] * len(rewards)
    for row in reversed(range(len(rewards))):
        after = successors[row]
        advantages[row] = rewards[row] + (gamma * values[after] if after >= 0 else 0) - values[row]
        if 0 <= after < len(rewards):
            advantages[row] += gamma * lambda_ * advantages[after]
    return advantages


@settings(max_examples=120)
@given(histories, st.booleans())
def test_each_cut_holds_the_rows_closed_since_the_last(history, restoring):
    tables, expected = replay(history, restoring)
    assert [sorted(rows_of(table)) for table in tables] == expected
    for table in tables:
        assert ((table.next == -1) | (table.next > np.arange(len(table)))).all()
        assert rows_of(Table.from_state(through_json(table.get_state()))) == rows_of(table)


@settings(max_examples=60)
@given(histories, histories, fractions, fractions)
def test_joining_tables_changes_no_row_and_no_advantage(one, other, gamma, lambda_):
    def advantages(table, estimate):
        values = np.sin(np.concatenate([table.columns["obs"], table.tail["obs"]])[:, 0], dtype="d")
        return estimate(table.columns["rewards"], values, table.next, gamma, lambda_)

    if not (tables := replay(one)[0][::-1] + replay(other)[0]):
        return
    joined = Table.join(tables)
    assert rows_of(joined) == [row for table in tables for row in rows_of(table)]
    assert joined.weights_version == 0
    expected = [value for table in tables for value in advantages(table, plain_advantages)]
    assert list(advantages(joined, generalised_advantages)) == pytest.approx(expected, abs=1e-4)


def test_a_table_without_masks_joins_as_allowing_everything():
    (plain,), _ = replay([(("observe", "wait", "wait"), False)] * 2)
    (masked,), _ = replay([(("observe", "wait", "wait"), False)] * 2)
    masked.columns["action_mask"] = np.array([[True, False]])
    masked.tail["action_mask"] = np.array([[False, True]])
    joined = Table.join([plain, masked])
    assert joined.columns["action_mask"].tolist() == [[True, True], [True, False]]
    assert joined.tail["action_mask"].tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize(
    ("last_successor", "lambda_", "expected"),
    [(-1, 1.0, [-8, -18]), (2, 1.0, [2, 2]), (2, 0.0, [1, 2]), (2, 0.5, [1.5, 2])],
)
def test_advantages_by_hand(last_successor, lambda_, expected):
    rewards, values = np.array([1.0, 2.0]), np.array([10.0, 20.0, 40.0])
    found = generalised_advantages(rewards, values, np.array([1, last_successor]), 0.5, lambda_)
    assert found.tolist() == expected


@pytest.mark.parametrize("length", [1, 2, 64, 65, 3000])
@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_advantages_along_long_chains(length, gamma):
    chance = np.random.default_rng(length)
    chain = chance.normal(size=length), chance.normal(size=length + 1), np.arange(1, length + 1)
    found = generalised_advantages(*chain, gamma, 1.0)
    np.testing.assert_allclose(found, plain_advantages(*chain, gamma, 1.0), atol=1e-9)
