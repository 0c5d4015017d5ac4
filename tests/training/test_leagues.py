"""Leagues: matchmaking, ratings, several learners, and pools of which few are in play."""

from collections import Counter

import numpy as np
import pytest
from torch.nn import Parameter

from rondo import Algorithm, ConfigError, Policy, PolicySpec, SelfPlay
from rondo.config.upgrading import upgraded
from rondo.sampling.groups import RunnerGroup
from rondo.training.league import draw_opponents
from tests.support import DQN, PPO, changed_policies, objects_held, train
from tests.toy_envs import GAMES, Life, ParallelGame
from tests.training.helpers import untimed
from tests.training.test_self_play import contest, seating


class Duel(ParallelGame):
    """One step. Playing 0, 1 or 2 has that strength, and each point of a lead doubles the odds."""

    def __init__(self):
        super().__init__(dict.fromkeys("xo", Life(0, 1)))

    def view(self, agent):
        return np.zeros(3, np.float32)

    def play(self, actions):
        chance = 1 / (1 + 4.0 ** (actions["o"] - actions["x"]))
        self.winner = "x" if np.random.default_rng(self.seeds[-1]).random() < chance else "o"
        return super().play(actions)

    def pay(self, agent):
        return 1.0 if agent == self.winner else -1.0


BOTS = {
    name: PolicySpec(act=lambda obs, n=n: n) for n, name in enumerate(["weak", "fair", "strong"])
}


def against_bots(start, matchmaking, log):
    league = SelfPlay("p", opponents=list(BOTS), matchmaking=matchmaking, interval=100)
    own = {"policies": {"p": {}, **BOTS}, "lr": 0, "num_envs_per_env_runner": 20, **seating(log)}
    return start(PPO, Duel, steps=400, callbacks_class=league, **own)


def test_elo_recovers_a_known_order(start):
    league = train(against_bots(start, "uniform", []), 4)["env_runners"]["self_play"]
    ratings = league["ratings"]
    assert ratings["weak"] < ratings["p"] == league["elo"] < ratings["strong"]
    # Each has odds of 4 against the one below, and p plays the three at random.
    assert ratings["strong"] - ratings["weak"] == pytest.approx(405, abs=100)
    assert np.mean(list(ratings.values())) == pytest.approx(1000)


def test_pfsp_meets_each_opponent_by_the_square_of_its_score(start):
    log = []
    train(against_bots(start, "pfsp", log), 5)
    met = Counter(p for seats in log[800:] for p in seats.values() if p != "p")
    scores = {"weak": 0.253, "p_v0": 0.5, "fair": 0.5, "strong": 0.747}
    total = sum(score**2 for score in scores.values())
    shares = {name: count / met.total() for name, count in met.items()}
    assert shares == pytest.approx({n: s**2 / total for n, s in scores.items()}, abs=0.07)


def test_a_lineup_meets_each_opponent_as_often_as_the_whole_pool_would():
    weights, met, generator = (
        {str(n): n + 0.5 for n in range(10)},
        Counter(),
        np.random.default_rng(0),
    )
    for _ in range(2000):
        lineup = draw_opponents(weights, 3, generator)
        assert sum(lineup.values()) == len(lineup) == 3
        met.update(lineup)
    assert {n: met[n] / 6000 for n in weights} == pytest.approx(
        {n: w / 50 for n, w in weights.items()}, abs=0.012
    )


def long_game():
    return GAMES["aec"](dict.fromkeys("xo", Life(0, 9)))


def test_runners_hold_only_the_lineup_and_who_is_still_playing(start):
    held, weights = [], {}

    def note(episode, rl_module):
        held.append(set(rl_module))
        for name in episode.policies.values():
            weights[name] = rl_module[name].get_weights()

    league = SelfPlay(pool_size=12, interval=1, in_play=2)
    own = {"callbacks_class": league, "callbacks_on_episode_end": note, "policies": ["p"]}
    algo = start(PPO, long_game, steps=14, **own)
    train(algo, 11)
    weights.clear()
    algo.reconfigure({"lr": 0.01})
    result = algo.train()
    assert max(map(len, held)) <= 1 + 2 + 2 and len(set().union(*held)) > 8
    assert result["env_runners"]["num_episodes_lifetime"] == 2 * (12 * 7 // 9)  # None restarted.
    algo.evaluate(10)
    for name in weights.keys() - {"p", "p_v0"}:  # That one has just been overwritten.
        np.testing.assert_equal(weights[name], algo.get_weights([name])[name])
    assert len(weights) > 2


def test_a_large_pool_takes_memory_only_for_the_snapshots_that_were_taken(start, tmp_path):
    sizes, wide = [], {"fcnet_hiddens": [256, 256]}
    for pool_size in 4, 200:
        league = SelfPlay(pool_size=pool_size, interval=1)
        algo = start(PPO, contest, policies=["p"], callbacks_class=league, model_config=wide)
        train(algo, 3)
        weights = [part.numel() for part in objects_held(algo) if isinstance(part, Parameter)]
        sizes.append(4 * sum(weights))
    assert sizes[1] == pytest.approx(sizes[0] * 11 / 10)  # One more network stands for the rest.
    path, weights = algo.save(tmp_path / "saved"), algo.get_weights(["p", "p_v3", "p_v150"])
    assert sum(file.stat().st_size for file in (tmp_path / "saved").iterdir()) < sizes[1]
    np.testing.assert_equal(Policy.from_checkpoint(path, "p_v3").get_weights(), weights["p"])
    algo.set_weights({"p_v149": weights["p"]})
    np.testing.assert_equal(algo.get_weights(["p_v150"])["p_v150"], weights["p_v150"])
    assert algo.get_policy("p_v150").policy_id == "p_v150"
    with pytest.raises(ConfigError, match="still mapped"):
        algo.remove_policy("p_v199")
    scoring = {"evaluation_config": {"policy_mapping": {"x": "p", "o": "p_v1"}}}
    with Algorithm.from_checkpoint(path, scoring, trusted=True) as again:
        again.evaluate(1)
        again.set_policy_mapping({"x": "p", "o": "p_v2"})
        assert (
            4 * sum(p.numel() for p in objects_held(again) if isinstance(p, Parameter)) <= sizes[1]
        )


def test_only_snapshots_that_were_taken_are_ever_met(start, tmp_path):
    log, league = [], SelfPlay(pool_size=20, interval=1, in_play=2)
    algo = start(PPO, contest, steps=60, policies=["p"], callbacks_class=league, **seating(log))

    def met_in(play):
        log.clear()
        play()
        return {policy for seats in log for policy in seats.values()} - {"p"}

    train(algo, 3)
    path, draw = algo.save(tmp_path / "saved"), algo.config.policy_mapping_fn
    assert met_in(lambda: algo.evaluate(20)) == {"p_v0", "p_v2"}
    algo.set_policy_mapping({"x": "p", "o": "p_v1"})
    assert met_in(lambda: algo.evaluate(2)) == {"p_v1"}
    algo.set_policy_mapping(policy_mapping_fn=draw)
    taken = {f"p_v{place}" for place in range(4)}
    assert met_in(algo.train) <= taken
    without = {"callbacks_class": [], **seating(log)}
    with Algorithm.from_checkpoint(path, without, trusted=True) as plain:
        assert met_in(lambda: plain.evaluate(40)) == taken


def test_a_pool_that_is_reopened_larger_goes_on_from_what_it_had(tmp_path):
    with PPO.config(contest, callbacks_class=SelfPlay(pool_size=2, interval=1)).build() as algo:
        train(algo, 5)
        algo.save(tmp_path / "saved")
    larger = {"callbacks_class": SelfPlay(pool_size=8, interval=1)}
    with Algorithm.from_checkpoint(tmp_path / "saved", larger, trusted=True) as again:
        assert again.train()["env_runners"]["self_play"]["pool_size"] == 3


def test_a_new_lineup_keeps_the_fragments_that_are_on_their_way(start, monkeypatch, caplog):
    league = SelfPlay("a", interval=1, matchmaking="pfsp")
    algo, dropped = start(PPO, contest, policies=["a", "b"], callbacks_class=league), []
    assert "gives the trained policies ['b'] no games" in caplog.text
    monkeypatch.setattr(RunnerGroup, "drop_streamed", lambda group: dropped.append(group))
    assert train(algo, 2)["env_runners"]["self_play"]["pool_size"] == 3 and not dropped


def test_several_learners_meet_each_other_and_both_pools(start):
    log, policies = [], {"main": {}, "rival": PolicySpec(config=DQN.config(None).copy())}
    league = SelfPlay(["main", "rival"], pool_size=2, interval=1)
    algo = start(PPO, contest, steps=200, policies=policies, callbacks_class=league, **seating(log))
    before = algo.get_weights(["main", "rival"])
    result = train(algo, 3)
    assert changed_policies(before, algo.get_weights(before)) == {"main", "rival"}
    pools = {f"{name}_v{place}" for name in policies for place in range(2)}
    expected = {frozenset([name, other]) for name in policies for other in pools}
    assert {frozenset(seats.values()) for seats in log} == expected | {frozenset(policies)}
    assert result["env_runners"]["self_play"]["ratings"].keys() == pools | policies.keys()


@pytest.mark.parametrize("runners", [0, 1])
def test_a_league_resumes_exactly_and_without_a_warning(runners, tmp_path, caplog):
    league = SelfPlay(["a", "b"], pool_size=6, interval=1, in_play=2, matchmaking="pfsp")
    own = {"policies": ["a", "b"], "callbacks_class": league, "num_env_runners": runners}
    with PPO.config(long_game, steps=14, **own).build() as algo:
        train(algo, 4)
        path, results = algo.save(tmp_path / "saved"), [untimed(algo.train()) for _ in range(4)]
        caplog.clear()
        with Algorithm.from_checkpoint(path, trusted=True) as again:
            assert not caplog.text
            assert [untimed(again.train()) for _ in range(4)] == results
            assert not changed_policies(again.get_weights(), algo.get_weights())


def test_a_pool_that_was_saved_before_lineups_stays_wholly_in_play():
    saved = {"callbacks_class": [{"$make": "rondo:SelfPlay", "with": {"pool_size": 20}}]}
    assert upgraded(saved)["callbacks_class"][0]["with"] == {
        "matchmaking": "uniform",
        "in_play": None,
        "pool_size": 20,
    }


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("CartPole-v1", {}, "two sides, and CartPole-v1 has one agent"),
        (contest, {"matchmaking": "psfp"}, "'pfsp'"),
        (contest, {"in_play": 0}, "in_play"),
        (contest, {"policy": ["p", "q"]}, "policy="),
        (
            lambda: ParallelGame({"x": Life(0, 1), "o": Life(0, 1, obs_size=4)}),
            {"policy": "x"},
            "'x' and 'o' differ.*pad_spaces",
        ),
    ],
)
def test_what_cannot_work_is_refused(start, env, arguments, message):
    with pytest.raises(ConfigError, match=message):
        start(PPO, env, callbacks_class=SelfPlay(**arguments))
