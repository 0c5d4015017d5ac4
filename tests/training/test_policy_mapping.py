"""Which policy drives which agent, and which policies learn."""

import random
from collections import defaultdict

import pytest
from gymnasium.spaces import Discrete

from rondo import ConfigError, PolicySpec
from tests.envs.helpers import COMPUTES, can_play, pairs
from tests.support import ALGORITHMS, changed_policies, gathered, record_rows, train
from tests.toy_envs import GAMES, Life, ParallelGame

SAME, WIDE = Life(0, 4), Life(0, 4, obs_size=5)
TEAMS = {"red_0": SAME, "red_1": SAME, "blue_0": SAME}
UNEQUAL = {"red_0": SAME, "red_1": SAME, "blue_0": WIDE}
BY_TEAM = {"policies": ["red", "blue"], "policy_mapping": {"red_*": "red", "blue_*": "blue"}}


MAPPINGS = [
    (TEAMS, {}, ["default_policy"] * 3),
    (UNEQUAL, {}, ["red", "red", "blue"]),
    ({0: SAME, 1: WIDE, 2: SAME}, {}, ["policy_0", "policy_1", "policy_0"]),
    (TEAMS, {"policies": ["all"]}, ["all"] * 3),
    (TEAMS, {"policies": list(TEAMS)}, list(TEAMS)),
    (TEAMS, BY_TEAM, ["red", "red", "blue"]),
    (TEAMS, {"policy_mapping": {"red_1": "p", "red_*": "q", "*": "r"}}, "qpr"),
    (TEAMS, {"policy_mapping": {"*_0": "p", "red_*": "q"}}, "pqp"),
    (dict.fromkeys([1, 10, 2], SAME), {"policy_mapping": {1: "p", "2": "q", "*": "r"}}, "prq"),
    ({("a", 0): SAME, ("a", 1): SAME}, {"policy_mapping": {("a", 1): "p", "*": "q"}}, "qp"),
    (
        UNEQUAL,
        {"policies": ["b", "r"], "policy_mapping_fn": lambda agent, episode, **kw: agent[0]},
        "rrb",
    ),
    (
        {("p", 0): SAME, ("q", 0): WIDE},
        {"policies": ["p", "q"], "policy_mapping_fn": lambda agent, episode: agent[0]},
        "pq",
    ),
]


@pairs(can_play, recipe=ALGORITHMS, kind=["parallel", "aec", "dict"], mapping=range(len(MAPPINGS)))
def test_each_policy_learns_from_its_own_agents(build, kind, mapping):
    lives, settings, drivers = MAPPINGS[mapping]
    algo = build(lambda: GAMES[kind](lives), **settings)
    before, rows = algo.get_weights(), record_rows(algo)
    result = algo.train()
    assert changed_policies(before, algo.get_weights()) == result["learners"].keys() == {*drivers}
    ledger, returns = gathered(algo, "ledger"), dict.fromkeys(drivers, 0)
    for number, policy_id in enumerate(drivers):
        mine = [row for row in ledger if drivers[int(row.obs[1])] == policy_id]
        assert sorted(rows[policy_id]) == sorted(mine)
        returns[policy_id] += 10 + number
    assert result["env_runners"]["module_episode_returns_mean"] == returns
    scores = algo.evaluate(2)["env_runners"]
    assert scores["module_episode_returns"] == {p: [total] * 2 for p, total in returns.items()}


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_a_random_mapping_is_drawn_once_for_each_agent_and_episode(build, game):
    lives = {0: Life(0, 7), 1: Life(0, 5, True), 2: Life(2, 7)}
    chance, draws = random.Random(0), defaultdict(list)

    def draw(agent_id, episode, **kwargs):
        mine = draws[episode.id_ % 2**20 / 2**20, agent_id]  # As the game's observations begin.
        mine.append(chance.choice("pq"))
        return mine[-1]

    algo = build(lambda: game(lives), steps=6, policies=["p", "q"], policy_mapping_fn=draw)
    rows = record_rows(algo)
    train(algo, 12)
    assert {len(mine) for mine in draws.values()} == {1}
    for policy_id in "pq":
        mine = [row for row in gathered(algo, "ledger") if draws[row.obs[:2]] == [policy_id]]
        assert {row.obs[1] for row in mine} == {0, 1, 2}
        assert sorted(rows[policy_id]) == sorted(mine)


@pytest.mark.learning
def test_separate_policies_learn_opposite_habits(build, compute):
    class Blind(ParallelGame):
        def view(self, agent):
            return 0 * super().view(agent) + 1

        def pay(self, agent):
            return float(self.open[agent].action == {"a": 0, "b": 2}[agent])

    lives = dict.fromkeys("ab", Life(0, 1))
    algo = build(lambda: Blind(lives), compute=compute, eager=True, steps=64, policies=["a", "b"])
    assert min(train(algo, 8)["env_runners"]["module_episode_returns_mean"].values()) > 0.7
    assert algo.evaluate(1)["env_runners"]["module_episode_returns"] == {"a": [1], "b": [1]}


@pairs(recipe=ALGORITHMS, chosen=[None, [], ["red"], ["blue", "red"]], compute=COMPUTES)
def test_only_the_policies_to_train_change(build, chosen, compute):
    algo = build(lambda: ParallelGame(TEAMS), compute=compute, policies_to_train=chosen, **BY_TEAM)
    before, expected = algo.get_weights(), {"red", "blue"} if chosen is None else set(chosen)
    result = train(algo, 2)
    assert changed_policies(before, algo.get_weights()) == result["learners"].keys() == expected
    assert result["num_env_steps_sampled_lifetime"] == 48
    assert result["num_env_steps_trained_lifetime"] == (48 if expected else 0)
    assert result["env_runners"]["module_episode_returns_mean"] == {"red": 21, "blue": 12}


@pairs(recipe=ALGORITHMS, explore=[False, True], compute=COMPUTES)
def test_a_frozen_policy_is_greedy_unless_told_to_explore(build, recipe, explore, compute):
    class Still(ParallelGame):
        def view(self, agent):
            return 0 * super().view(agent) + 1

    policies = {"a": PolicySpec(), "b": PolicySpec(explore=explore)}
    settings = {
        "compute": compute,
        **({"epsilon": 0.9} if recipe.name in ("DQN", "MADDPG") else {}),
    }
    algo = build(Still, steps=60, policies=policies, policies_to_train=["a"], **settings)
    algo.train()
    played = {p: {move[2] for move in gathered(algo, "moves") if move[0] == p} for p in "ab"}
    assert (len(played["a"]), len(played["b"])) == (3, 3 if explore else 1)


@pytest.mark.parametrize(
    ("lives", "settings", "message"),
    [
        (UNEQUAL, {"policies": ["all"]}, "'red_0' and 'blue_0' cannot share"),
        (UNEQUAL, {"policy_mapping": {"*_0": "p", "*": "q"}}, "'red_0' and 'blue_0' cannot share"),
        (
            UNEQUAL,
            {"policies": ["p"], "policy_mapping_fn": lambda agent, episode: "p"},
            "'red_0' and 'blue_0' cannot share",
        ),
        (TEAMS, {"policy_mapping": {"blue_*": "p"}}, "'red_0', 'red_1'"),
        (TEAMS, {"policies": ["red_0", "other"]}, "'red_1', 'blue_0'"),
        (TEAMS, {"policies": ["red"], "policy_mapping": {"*": "rde"}}, "'rde'.*mean 'red'"),
        (TEAMS, {**BY_TEAM, "policies_to_train": ["blu"]}, "'blu'.*mean 'blue'"),
        (TEAMS, {**BY_TEAM, "policy_mapping_fn": lambda agent, episode: "red"}, "policy_mapping"),
        (TEAMS, {"policy_mapping_fn": lambda agent, episode: "p"}, "needs `policies`"),
        (TEAMS, {"policies": ["p"], "policy_mapping_fn": lambda agent: "p"}, "agent_id, episode"),
        (UNEQUAL, {**BY_TEAM, "policies": ["red", "blue", "spare"]}, "'spare'"),
    ],
)
@pytest.mark.only("PPO", "MADDPG")
def test_a_bad_mapping_is_refused_when_built(build, lives, settings, message):
    with pytest.raises(ConfigError, match=message):
        build(lambda: ParallelGame(lives), **settings)


def test_agents_whose_actions_differ_only_in_start_cannot_share(build):
    def make():
        env = ParallelGame()
        env.action_spaces["b"] = Discrete(3, start=1)
        return env

    with pytest.raises(ConfigError, match="'a' and 'b' cannot share"):
        build(make, policies=["p"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda agent, episode: "rde", "'red_0'.*'rde'.*mean 'red'"),
        (lambda agent, episode: None, "'red_0'.*None"),
        (lambda agent, episode: {"red_0": "red"}[agent], "'red_1'.*KeyError"),
    ],
)
@pytest.mark.only("PPO", "MADDPG")
def test_a_mapping_function_that_fails_names_the_agent(build, function, message):
    with pytest.raises(ConfigError, match=message):
        build(lambda: ParallelGame(TEAMS), policies=["red"], policy_mapping_fn=function).train()
