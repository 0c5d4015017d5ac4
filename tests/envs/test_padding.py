"""`pad_spaces`: one policy for agents whose spaces differ."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rondo import ConfigError, PolicySpec, SpacePadding
from tests.support import DQN, PPO, gathered, record_rows, train
from tests.toy_envs import GAMES, Life, Riddles

OBSERVATIONS = [
    (
        [Box(1, 2, (2, 1)), Box(1, 2, (1, 2))],
        [[[1], [2]], [[2, 1]]],
        [[[1, 0], [2, 0]], [[2, 1], [0, 0]]],
    ),
    ([Discrete(2), Box(0, 9, (3,))], [1, [7, 8, 9]], [[0, 1, 0], [7, 8, 9]]),
    (
        [Dict(a=Box(0, 9, (1,)), b=Discrete(2)), Dict(a=Box(0, 9, (2,)), b=Discrete(2))],
        [{"a": [5], "b": 1}, {"a": [3, 4], "b": 0}],
        [{"a": [5, 0], "b": 1}, {"a": [3, 4], "b": 0}],
    ),
    (
        [Tuple([Box(0, 9, (1,))]), Tuple([Box(0, 9, (2,))])],
        [([5],), ([3, 4],)],
        [([5, 0],), ([3, 4],)],
    ),
]


@pytest.mark.parametrize(("spaces", "given", "expected"), OBSERVATIONS)
def test_observations_are_padded_with_zeros(spaces, given, expected):
    padding = SpacePadding({agent: (space, Discrete(2)) for agent, space in enumerate(spaces)})
    for agent in range(2):
        obs, info = padding.observe(agent, given[agent])
        assert padding.observation_space.contains(obs) and info == {}
        np.testing.assert_equal(obs, expected[agent])


def test_choices_are_masked_and_values_are_stretched_over_each_agents_bounds():
    own = {"a": Discrete(3, start=5), "b": MultiDiscrete([2, 2]), "c": Box(10, 20, (2,))}
    padding = SpacePadding({agent: (Discrete(1), space) for agent, space in own.items()})
    assert padding.action_space == Tuple([MultiDiscrete([3, 2]), Box(-1, 1, (2,))])
    masks = [padding.observe(agent, 0)[1]["action_mask"].tolist() for agent in own]
    assert masks == [[1, 1, 1, 1, 0], [1, 1, 0, 1, 1], [1, 0, 0, 1, 0]]
    given = {"action_mask": [0, 1, 0, 0]}  # Nothing of the second choice is allowed.
    assert padding.observe("b", 0, given)[1]["action_mask"].tolist() == [0, 1, 0, 1, 1]
    actions = [padding.action(agent, (np.array([1, 0]), np.array([0.5, -1]))) for agent in own]
    np.testing.assert_equal(actions, [6, [1, 0], [17.5, 10]])
    assert all(space.contains(action) for space, action in zip(own.values(), actions, strict=True))


def unlike(kind, masks):
    """b sees more than a, has five options and not three, and may not play 1."""

    class Unlike(type(GAMES[kind]())):
        def view(self, agent):
            obs, mask = super().view(agent), self.mask(agent)
            return {"seen": obs, "action_mask": mask} if masks == "obs" else obs

        def mask(self, agent):
            return np.int8([1, 1, 1] if agent == "a" else [1, 0, 1, 1, 1])

        def play(self, actions):
            self.moves += actions.items()
            self.t += 1
            flags = dict.fromkeys(self.lives, self.t == 4)
            return dict.fromkeys(self.lives, 0.0), flags, dict.fromkeys(self.lives, False)

    if masks == "method":
        Unlike.action_masks = Unlike.mask
    env = Unlike({"a": Life(0, 4), "b": Life(0, 4, obs_size=5)})
    env.action_spaces["b"] = Discrete(5)
    for agent, space in env.observation_spaces.items() if masks == "obs" else ():
        mask = Box(0, 1, env.mask(agent).shape, np.int8)
        env.observation_spaces[agent] = Dict(seen=space, action_mask=mask)
    return env


@pytest.mark.parametrize("masks", [None, "obs", "method"])
@pytest.mark.parametrize("kind", ["parallel", "aec"])
def test_each_agent_plays_all_its_own_options_and_no_others(start, kind, masks):
    algo = start(PPO, lambda: unlike(kind, masks), steps=160, pad_spaces=True)
    assert list(algo.train()["learners"]) == ["default_policy"]
    played = {("a", n) for n in range(3)} | {("b", n) for n in range(5) if n != 1 or not masks}
    assert set(gathered(algo, "moves")) == played


class Lopsided(Riddles):
    def __init__(self):
        super().__init__("abc")
        self.observation_spaces |= {"b": Box(0, 1, (4,)), "c": Box(0, 1, (6,))}
        self.action_spaces["b"] = Discrete(4, start=-1)

    def view(self, agent):
        return np.append(super().view(agent), np.ones({"a": 0, "b": 1, "c": 3}[agent], np.float32))


def test_one_policy_learns_for_the_named_agents_and_plays_them_when_taken_away(start):
    own = {"policies": {"p": {}, "bot": PolicySpec(act=lambda obs: len(obs) - 6)}, "eager": True}
    own |= {"policy_mapping": {"c": "bot", "*": "p"}, "pad_spaces": ["a", "b"]}
    algo = start(DQN, Lopsided, steps=64, **own)
    rows = record_rows(algo)
    train(algo, 10)
    assert {len(row.obs) for row in rows["p"]} == {4}
    assert algo.evaluate(9)["env_runners"]["module_episode_returns_mean"]["p"] == 2
    env, policy = Lopsided(), algo.get_policy("p")
    padding = SpacePadding({a: (env.observation_space(a), env.action_space(a)) for a in "ab"})
    for seed in range(9):
        obs, _ = env.reset(seed=seed)
        for agent in "ab":
            assert padding.action(
                agent, policy.act(*padding.observe(agent, obs[agent]))
            ) == env.cue(agent)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Lopsided, {"policies": ["p"]}, "cannot share.*pad_spaces=True"),
        (Lopsided, {"pad_spaces": ["z*"]}, r"'z\*', which is no agent"),
        ("CartPole-v1", {"pad_spaces": True}, "needs several agents"),
    ],
)
def test_what_cannot_work_is_refused(start, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        start(PPO, env, **settings)
