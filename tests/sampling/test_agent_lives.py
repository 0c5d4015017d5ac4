"""Agents that take turns, end and join: every decision is one row, every reward counts once."""

import pytest
from gymnasium.spaces import Dict, Discrete

from tests.envs.helpers import can_play, pairs
from tests.support import (
    ALGORITHMS,
    MADDPG,
    bytes_held,
    changed_policies,
    gathered,
    record_rows,
    train,
    value_of,
)
from tests.toy_envs import GAMES, DictGame, Life, ParallelGame, Returning, TurnGame, box

CASTS = {
    "one-ends-early": {"a": Life(0, 2), "b": Life(0, 5)},
    "integer-ids": {7: Life(0, 3, True), 0: Life(0, 7), -1: Life(0, 7, True)},
    "tuple-ids-joining": {("r", 0): Life(0, 4), ("r", 1): Life(2, 7, True), (0, 1): Life(3, 6)},
    "relay": {"a": Life(0, 2), 1: Life(2, 3), ("c",): Life(3, 7, True)},
    "ends-before-its-turn": {"a": Life(0, 5), "b": Life(0, 5, True), "c": Life(0, 1)},
    "unequal-spaces": {"big": Life(0, 5, True, obs_size=4), "small": Life(1, 4)},
    "alone": {"a": Life(0, 5, True)},
}


def all_rows(rows):
    return sorted(row for of_policy in rows.values() for row in of_policy)


@pairs(can_play, recipe=ALGORITHMS, kind=list(GAMES), lives=CASTS, fragment=["auto", 1])
def test_rows_and_returns_match_the_game(build, kind, lives, fragment):
    algo = build(lambda: GAMES[kind](lives), steps=16, rollout_fragment_length=fragment)
    rows = record_rows(algo)
    result = train(algo, 3)
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))
    assert result["num_env_steps_sampled_lifetime"] == 48

    returns = {
        str(agent): sum(t + number / 4 for t in range(life.start + 1, life.end + 1))
        for number, (agent, life) in enumerate(lives.items())
    }
    length = max(life.end for life in lives.values())
    assert result["env_runners"]["num_episodes_lifetime"] == 2 * (24 // length)
    for scores in result["env_runners"], algo.evaluate(2)["env_runners"]:
        assert scores["agent_episode_returns_mean"] == returns
        assert scores["episode_return_mean"] == sum(returns.values())
        assert scores["episode_len_mean"] == length


@pytest.mark.parametrize("kind", ["parallel", "dict", "dict-lingering"])
def test_an_ended_agent_gets_no_more_actions_or_rows(build, kind):
    algo = build(lambda: GAMES[kind](), steps=5, num_envs_per_env_runner=1, policies=["a", "b"])
    rows = record_rows(algo)
    algo.train()
    assert [agent for agent, *_ in gathered(algo, "moves")] == list("ababbbb")
    assert [(row.reward, row.terminated) for row in rows["a"]] == [(1, False), (2, True)]
    assert [row.terminated for row in rows["b"]] == [False] * 4 + [True]


def test_an_agent_that_leaves_and_returns_lives_anew(build):
    algo = build(Returning)
    rows = record_rows(algo)
    assert algo.train()["env_runners"]["agent_episode_returns_mean"] == {"ann": 21, "bob": 19.25}
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))


def test_an_episode_goes_on_while_no_one_is_alive(build):
    algo = build(lambda: DictGame({"a": Life(0, 2), "b": Life(4, 6)}))
    rows = record_rows(algo)
    assert algo.train()["env_runners"]["episode_len_mean"] == 6
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))


@pytest.mark.parametrize("truncated", [False, True])
def test_the_all_flag_alone_ends_every_agent(build, truncated):
    class OnlyAll(DictGame):
        def step(self, actions):
            obs, rewards, *flags, infos = super().step(actions)
            return obs, rewards, *({"__all__": flag["__all__"]} for flag in flags), infos

    algo = build(lambda: OnlyAll(dict.fromkeys("ab", Life(0, 3, truncated))))
    rows = record_rows(algo)
    algo.train()
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))


@pytest.mark.only("PPO")
def test_an_episode_is_over_once_every_possible_agent_has_ended(build):
    class NeverAll(DictGame):
        def step(self, actions):
            obs, rewards, terminated, truncated, infos = super().step(actions)
            return obs, rewards, {**terminated, "__all__": False}, truncated, infos

    assert build(NeverAll).train()["env_runners"]["episode_len_mean"] == 5


@pytest.mark.parametrize("keyed", [False, True], ids=["one-space-for-all", "dict-by-agent"])
@pytest.mark.only("PPO")
def test_a_dict_env_may_declare_its_spaces_in_the_singular(build, keyed):
    def make():
        env = DictGame()
        env.observation_space = Dict(env.observation_spaces) if keyed else box(3)
        env.action_space = Dict(env.action_spaces) if keyed else Discrete(3)
        del env.observation_spaces, env.action_spaces
        return env

    algo = build(make)
    rows = record_rows(algo)
    algo.train()
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))


def duel(kind, moves):
    """Whoever makes the last of `moves` wins 1, and the other loses 1."""
    game = GAMES[kind](dict.fromkeys("xo", Life(0, moves)))
    game.pay = lambda agent: (game.t == moves) * (1.0 if agent == "ox"[moves % 2] else -1.0)
    return game


@pairs(can_play, recipe=ALGORITHMS, kind=["aec", "dict-turns"], fragment=["auto", 1, 2])
def test_the_last_move_pays_each_player_once_on_its_own_last_move(build, kind, fragment):
    algo = build(
        lambda: duel(kind, 5),
        steps=10,
        num_envs_per_env_runner=1,
        rollout_fragment_length=fragment,
        policies=["x", "o"],
    )
    rows = record_rows(algo)
    result = algo.train()
    told = {p: [(row.obs[2], row.reward, row.terminated) for row in rows[p]] for p in "xo"}
    assert told["x"] == [(0, 0, False), (2, 0, False), (4, 1, True)] * 2
    assert told["o"] == [(1, 0, False), (3, -1, True)] * 2
    assert result["env_runners"]["module_episode_returns_mean"] == {"x": 1, "o": -1}


@pytest.mark.turn_based
@pytest.mark.learning
def test_values_are_discounted_by_a_players_own_decisions(build, compute):
    settings = {"gamma": 0.5, "lr": [[0, 0.05], [1600, 0.003]], "policies": ["x", "o"]}
    algo = build(lambda: duel("aec", 4), compute=compute, eager=True, steps=48, **settings)
    train(algo, 35)
    values = [value_of(algo, [0.5, t % 2, t], "xo"[t % 2]) for t in range(4)]
    assert values == pytest.approx([-0.5, 0.5, -1, 1], abs=0.15)


def test_a_policy_with_no_closed_row_waits_for_one(build, recipe):
    lives = {"early": Life(0, 9), "late": Life(6, 9)}
    algo = build(lambda: ParallelGame(lives), steps=6, policies=list(lives))
    rows = record_rows(algo)
    before = algo.get_weights()
    report = train(algo, 2)["learners"]["late"]
    assert changed_policies(before, algo.get_weights()) == {"early"}
    assert report["num_gradient_updates_lifetime"] == (2 if recipe is MADDPG else 0)  # Its team's.
    assert algo.train()["learners"]["late"]["num_gradient_updates_lifetime"] > 0
    assert all_rows(rows) == sorted(gathered(algo, "ledger"))


@pytest.mark.parametrize("game", [ParallelGame, TurnGame])
@pytest.mark.long
def test_memory_stays_flat_over_many_short_episodes(build, game):
    def held_after(iterations):
        train(algo, iterations)
        algo.foreach_env(lambda env: [log.clear() for log in (env.ledger, env.moves, env.seeds)])
        return bytes_held(algo)

    algo = build(
        lambda: game({"a": Life(0, 1), "b": Life(0, 2, True)}),
        steps=4,
        policies=["trained", "frozen"],
        policies_to_train=["trained"],
        policy_mapping_fn=lambda agent, episode: ["trained", "frozen"][episode.id_ % 2],
        metrics_num_episodes_for_smoothing=5,
    )
    # What is held depends on who drives whom just then, so compare the peaks.
    early = max(held_after(3) for _ in range(7))
    late = max(held_after(iterations) for iterations in (200, *[3] * 6))
    assert late - early < 1600  # Half a pointer for each of 400 episodes.
