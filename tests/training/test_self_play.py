"""The self-play callback."""

from collections import Counter

import numpy as np
import pytest

from rondo import ConfigError, PolicySpec, SelfPlay
from tests.support import PPO, record_rows, train
from tests.toy_envs import GAMES, Life, ParallelGame, Riddles
from tests.training.helpers import untimed
from tests.training.test_repeatability import through_json


def contest(kind="parallel", agents="xo"):
    """Two steps. The first agent's side always wins."""
    game = GAMES[kind](dict.fromkeys(agents, Life(0, 2)))
    game.pay = lambda agent: (game.t == 2) * (1.0 if agent[0] == agents[0][0] else -1.0)
    return game


def seating(log):
    return {"callbacks_on_episode_end": lambda episode: log.append(dict(episode.policies))}


def test_the_pool_is_bounded_and_holds_the_latest_snapshots(build):
    algo = build(contest, policies=["p"], callbacks_class=SelfPlay(pool_size=3, interval=2))
    history, sizes = [algo.get_weights()["p"]], []
    np.testing.assert_equal(algo.get_weights()["p_v0"], history[0])
    for _ in range(9):
        result = algo.train()
        history.append(algo.get_weights()["p"])
        sizes.append(result["env_runners"]["self_play"]["pool_size"])
    assert sizes == [1, 2, 2, 3, 3, 3, 3, 3, 3]
    assert result["learners"].keys() == {"p"}
    expected = {"p": history[9], "p_v0": history[6], "p_v1": history[8], "p_v2": history[4]}
    np.testing.assert_equal(algo.get_weights(), expected)


@pytest.mark.parametrize(
    ("kind", "agents"), [("aec", "xo"), ("parallel", ["red_0", "red_1", "blue_0", "blue_1"])]
)
def test_seats_and_opponents_are_drawn_for_each_episode_and_the_rates_are_true(start, kind, agents):
    log, callback = [], SelfPlay(pool_size=2, interval=2, opponents=["bot"], window=1000)
    settings = {"policies": {"p": PolicySpec(), "bot": PolicySpec(act="random")}, **seating(log)}
    algo = start(
        PPO,
        lambda: contest(kind, agents),
        steps=200,
        callbacks_class=callback,
        policy_mapping={"*": "p"},
        **settings,
    )
    rows = record_rows(algo)
    rates = train(algo, 5)["env_runners"]["self_play"]
    games = [(seats[agents[0]], seats[agents[-1]]) for seats in log]
    assert all(len({(a[0], p) for a, p in seats.items()}) == 2 for seats in log)
    assert all(game.count("p") == 1 for game in games)
    assert {p for game in games[:200] for p in game} == {"p", "p_v0", "bot"}
    late = Counter(games[200:])
    assert len(late) == 6 and 30 < min(late.values()) <= max(late.values()) < 70

    wins = [first == "p" for first, _ in games]
    assert rates["win_rate"] == pytest.approx(np.mean(wins))
    assert (rates["loss_rate"], rates["draw_rate"]) == pytest.approx((1 - np.mean(wins), 0))
    assert rates["win_rate_against"] == pytest.approx(
        {o: np.mean([g[0] == "p" for g in games if o in g]) for o in ("p_v0", "p_v1", "bot")}
    )
    won = sum(row.reward == 1 for row in rows["p"])
    assert (won, rows.keys()) == (sum(wins) * len(agents) // 2, {"p"})


def test_mirror_games_count_in_no_rate(start):
    log, callback = [], SelfPlay(mirror=0.3, window=1000)
    algo = start(PPO, contest, policies=["p"], steps=600, callbacks_class=callback, **seating(log))
    rates = algo.train()["env_runners"]["self_play"]
    others = [seats["x"] == "p" for seats in log if seats["x"] != seats["o"]]
    assert len(others) / 300 == pytest.approx(0.7, abs=0.08)
    assert rates["win_rate"] == pytest.approx(np.mean(others))


def test_the_policy_comes_to_beat_its_past(start):
    callback = SelfPlay(interval=100, window=100)
    algo = start(PPO, Riddles, eager=True, steps=128, callbacks_class=callback)
    first, last = (train(algo, n)["env_runners"]["self_play"] for n in (1, 8))
    assert first["win_rate"] < 0.35 and first["loss_rate"] > 0.1
    assert last["win_rate"] > 0.5 and last["loss_rate"] < 0.05 and last["draw_rate"] > 0.2


@pytest.mark.parametrize("iterations", [1, 5])
def test_its_state_is_part_of_the_runs(recipe, iterations):
    def config():
        return recipe.config(ParallelGame, callbacks_class=SelfPlay(pool_size=3, interval=1))

    with config().build() as algo, config().build() as fresh:
        train(algo, iterations)
        state = through_json(algo.get_state())
        results, weights = [untimed(algo.train()) for _ in range(3)], algo.get_weights()
        for restored in fresh, algo:
            restored.set_state(state)
            assert [untimed(restored.train()) for _ in range(3)] == results
            np.testing.assert_equal(restored.get_weights(), weights)


def test_two_runs_of_one_config_have_a_pool_each():
    config = PPO.config(contest, callbacks_class=SelfPlay(pool_size=3, interval=1))
    with config.build() as one, config.build() as other:
        results = [[untimed(algo.train()) for _ in range(3)] for algo in (one, other)]
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("agents", "arguments", "settings", "message"),
    [
        ("abc", {}, {}, "sides="),
        ("abc", {"sides": ["a", "b"]}, {}, "sides="),
        ("ab", {"policy": "c"}, {}, "policy="),
        ("ab", {}, {"policies": ["a", "b"]}, "policy="),
        ("ab", {"opponents": ["bot"]}, {}, "'bot'"),
        ("ab", {"pool_size": 0}, {}, "pool_size"),
        ("ab", {"mirror": 1.5}, {}, "mirror"),
    ],
)
def test_what_cannot_work_is_refused(start, agents, arguments, settings, message):
    with pytest.raises(ConfigError, match=message):
        start(PPO, lambda: Riddles(agents), callbacks_class=SelfPlay(**arguments), **settings)
