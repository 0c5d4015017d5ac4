import math

import numpy as np
import pandas as pd
import pytest

import rondo
from benchmarks.offline.estimates import Problem, discount
from rondo import ConfigError, Policy
from rondo.estimation.fitted_q import returns_to_go
from rondo.estimation.importance import ImportanceWeights
from rondo.policy.following import follow
from tests.offline.test_tables import read_source


def test_weighted_importance_sampling_by_hand():
    rows = {"eps_id": [0, 0, 1, 2, 2], "obs": 0.0, "actions": 0, "rewards": [1.0, 2, 3, 4, 5]}
    log = read_source(pd.DataFrame(rows), {})
    importance = ImportanceWeights(log, np.log([2, 0.5, 1, 3, 2]))
    # The products are 2, 1 and 3 at the first step. At the second they are 1, 1 (ended) and 6.
    expected = (2 * 1 + 1 * 3 + 3 * 4) / 6 + 0.5 * (1 * 2 + 6 * 5) / 8
    assert importance.shares_of_value(0.5).mean() == pytest.approx(expected)
    assert importance.sample_sizes == pytest.approx([6**2 / 14, 8**2 / 38])
    assert returns_to_go(log, 0.5).tolist() == [2, 2, 3, 6.5, 5]


@pytest.mark.parametrize(
    "problem", [Problem(3), Problem(3, has_probabilities=False), Problem(3, discount)], ids=range(3)
)
def test_the_estimates_find_a_known_value_that_is_not_the_logs(problem, caplog):
    truth, found = problem.truth(100_000), problem.estimate(seed=0, episodes=3000)
    assert found["logged"]["high"] < truth
    for name in "wis", "fqe", "dr":
        low, value, high = (found[name][key] for key in ("low", "value", "high"))
        assert low < value < high < low + 0.4 * truth
        assert value == pytest.approx(truth, abs=0.75 * (high - low)), name
    assert found["trusted"]
    assert found["behaviour"] == ("logged" if problem.has_probabilities else "fitted")
    assert ("behaviour was fitted" in caplog.text) == (not problem.has_probabilities)


def test_a_policy_that_does_what_the_log_never_does_there_is_not_trusted(caplog):
    obs = np.linspace(-1, 1, 400)
    log = pd.DataFrame({"obs": obs, "actions": np.where(obs > 0, "up", "down"), "rewards": obs})
    found = rondo.estimate(lambda row: "down" if row[0] > 0 else "up", log)
    assert not found["trusted"]
    assert found["unsupported_share"] > 0.8
    assert "cannot be trusted" in caplog.text
    assert (found["wis"]["low"], found["wis"]["high"]) == (-math.inf, math.inf)
    with pytest.raises(ConfigError, match="at least 4 episodes"):
        rondo.estimate(lambda row: "down", log[:3])
    with pytest.raises(ConfigError, match="had no 'left' in 'actions'"):
        rondo.estimate(lambda row: "left", log)


def test_nor_is_one_that_strays_at_one_step_of_many_or_between_the_logged_values():
    generator, steps = np.random.default_rng(0), np.arange(6000) % 30
    is_vip = np.arange(6000) // 30 % 2
    calls = (steps == 0) & (is_vip == 0) & (generator.random(6000) < 0.5)
    log = pd.DataFrame({"eps_id": np.arange(6000) // 30, "t": steps, "vip": is_vip})
    log = log.assign(first=steps == 0, actions=calls * 1, rewards=calls * 1)
    found = rondo.estimate(lambda row: int(row[1]), log, columns={"obs": ["vip", "first"]})
    assert found["unsupported_share"] == pytest.approx(0.5, abs=0.1)

    prices = generator.choice([9.99, 29.99], 500)
    log = pd.DataFrame({"obs": generator.random(500), "actions": prices, "rewards": 10})
    assert rondo.estimate(lambda row: 20.0, log)["unsupported_share"] > 0.9
    with pytest.raises(ConfigError, match="needs whole episodes"):
        rondo.estimate(lambda row: 20.0, log.assign(new_obs=0.0, dones=prices > 20))


def test_discounted_episodes_of_unequal_length():
    """Going on pays 1 and stopping 2, for up to four steps. The policy stops at the third."""
    generator, rows = np.random.default_rng(0), []
    for episode in range(400):
        for step in range(4):
            stops = generator.random() < 0.4
            rows.append([episode, step, int(stops), 1 + stops, 0.4 if stops else 0.6])
            if stops:
                break
    log = pd.DataFrame(rows, columns=["eps_id", "obs", "actions", "rewards", "action_prob"])
    found = rondo.estimate(lambda row: int(row[0] == 2), log, gamma=0.5)
    for name in "wis", "fqe", "dr":
        assert found[name]["value"] == pytest.approx(1 + 0.5 + 0.25 * 2, abs=0.02), name
    assert "rarer outcomes" in found["notes"][0]


@pytest.mark.parametrize(
    ("name", "kind", "suffix"),
    [("PPO", "masked", "csv"), ("DQN", "discrete", "jsonl"), ("SAC", "box", "parquet")],
)
def test_a_policy_is_worth_the_return_of_its_own_recording(run, tmp_path, name, kind, suffix):
    algo = run(name, kind)
    table = algo.record(tmp_path / f"log.{suffix}", 25, explore=True)
    found = rondo.estimate(algo.save(tmp_path / "saved"), table, explore=True)
    assert found["effective_sample_size"] == pytest.approx(25, rel=1e-3)
    assert found["wis"]["value"] == pytest.approx(found["logged"]["value"], abs=1e-3)
    assert found["behaviour"] == "logged"


@pytest.mark.parametrize(("name", "kind"), [("PPO", "box"), ("SAC", "box"), ("DQN", "masked")])
def test_likelihoods_are_those_of_the_actions_that_a_policy_draws(run, tmp_path, name, kind):
    """Over draws from a policy, one over each one's probability averages the size of the space."""
    policy = Policy.from_checkpoint(run(name, kind).save(tmp_path / "saved"))
    rows = {"obs": [[1, 0.5, 0]] * 4000, "actions": [[15, 15] if kind == "box" else 0] * 4000}
    masks = {"action_mask": [[1, 0, 1, 1]] * 4000} if kind == "masked" else {}
    log = read_source(pd.DataFrame(rows | masks | {"rewards": 0}), {}, policy.action_space)
    ((_, observed, drawn),) = follow(policy, log, np.random.default_rng(0))
    inverse = np.exp(-policy.log_likelihood(observed, drawn))
    is_inside = (abs(drawn - 15) < 2).all(1) if kind == "box" else True
    assert np.mean(inverse * is_inside) == pytest.approx(16 if kind == "box" else 3, rel=0.1)
