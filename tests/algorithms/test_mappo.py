"""What MAPPO's critic reads, and what it can therefore value."""

import numpy as np
import pytest

from rondo import ConfigError, EnvError, PolicySpec
from rondo.maths.trees import concatenate
from tests.support import MAPPO, PPO, learner_of, on_delivery, train
from tests.toy_envs import GAMES, Life, ParallelGame

LIVES = {"a": Life(0, 5, True), "b": Life(0, 2), "c": Life(3, 7)}


def with_state(game, state=lambda env: np.float32([env.tag, env.t])):
    game.state = lambda: state(game)
    return game


def joint_views(algo, iterations=3):
    """Each observation that the learner is given, with the joint row that goes with it."""
    tables = []
    on_delivery(learner_of(algo), lambda policy_id, table: tables.append(table))
    train(algo, iterations)
    assert len(tables) >= iterations
    for table in [*tables, type(tables[0]).join(tables)]:
        every = concatenate([{name: table.columns[name] for name in table.tail}, table.tail])
        for obs, row in zip(every["obs"], every["joint_row"], strict=True):
            yield obs.tolist(), table.joint, row


@pytest.mark.parametrize("kind", ["parallel", "aec", "dict", "dict-turns"])
@pytest.mark.parametrize("fragment", ["auto", 1])
def test_each_row_has_the_state_of_its_own_moment(start, kind, fragment):
    algo = start(MAPPO, lambda: with_state(GAMES[kind](LIVES)), rollout_fragment_length=fragment)
    for (tag, _, t), joint, row in joint_views(algo):
        assert joint["state"][row].tolist() == [tag, t]


@pytest.mark.parametrize("kind", ["parallel", "dict-lingering"])
@pytest.mark.parametrize("fragment", ["auto", 1])
def test_joined_observations_are_those_of_the_living(start, kind, fragment):
    own = {"rollout_fragment_length": fragment, "critic_input": "observations"}
    algo = start(MAPPO, lambda: with_state(GAMES[kind](LIVES)), **own)
    for (tag, number, t), joint, row in joint_views(algo):
        living = [n for n, life in enumerate(LIVES.values()) if life.start <= t < life.end]
        present = np.flatnonzero(joint["present"][row]).tolist()
        assert {*living, number} <= set(present) <= {*living, *[0] * (t == 5)}
        assert joint["obs"][0][row, present].tolist() == [[tag, n, t] for n in present]


@pytest.mark.parametrize("kind", ["aec", "dict-turns"])
def test_a_waiting_player_is_read_as_it_last_observed_in_this_episode(start, kind):
    algo = start(MAPPO, lambda: GAMES[kind](dict.fromkeys("xo", Life(0, 5))), steps=6)
    for (tag, number, t), joint, row in joint_views(algo, 6):
        seen = joint["obs"][0][row, joint["present"][row]].tolist()
        assert sorted(seen) == sorted([[tag, number, t], [tag, 1 - number, t - 1]][: 1 + (t > 0)])


def test_what_the_dead_last_saw_changes_nothing(start):
    class Haunted(ParallelGame):
        def view(self, agent):
            return super().view(agent) + 9 * (agent == "a" and self.t == 2)

    plain, haunted = (start(MAPPO, game) for game in (ParallelGame, Haunted))
    assert train(plain, 2)["learners"] == train(haunted, 2)["learners"]


def secret(kind, state=False):
    """Both are paid 1 or -1 at the end, by a coin that only `seer` sees, or only the state."""
    game = GAMES[kind]({"seer": Life(0, 2), "blind": Life(0, 2)})

    def coin(env=game):
        return 1.0 if env.tag < 0.5 else -1.0

    game.view = lambda agent: np.float32([coin() * (agent == "seer" and not state), 0, game.t])
    game.pay = lambda agent: coin() * (game.t == 2)
    return with_state(game, lambda env: np.float32([coin()])) if state else game


APART = {"policies": ["seer", "blind"]}
FROZEN = {"policies": {"seer": PolicySpec(act="random"), "blind": PolicySpec()}}


@pytest.mark.parametrize(
    ("recipe", "kind", "state", "settings", "knows"),
    [
        (PPO, "parallel", False, APART, False),
        (MAPPO, "parallel", False, APART, True),
        (MAPPO, "aec", False, APART, True),
        (MAPPO, "parallel", False, FROZEN, False),
        (MAPPO, "parallel", False, {**FROZEN, "critic_agents": ["seer"]}, True),
        (MAPPO, "aec", True, FROZEN, True),
        (MAPPO, "parallel", True, {**APART, "critic_input": "observations"}, False),
    ],
)
def test_only_a_critic_that_reads_the_secret_can_value_it(
    start, recipe, kind, state, settings, knows
):
    algo = start(recipe, lambda: secret(kind, state), eager=True, steps=96, **settings)
    explained = train(algo, 8)["learners"]["blind"]["vf_explained_var"]
    assert explained > 0.9 if knows else explained < 0.3


def test_the_policy_holds_no_critic(start):
    names = start(MAPPO, ParallelGame).get_policy().get_weights()
    assert {name.partition(".")[0] for name in names} == {"encoder", "policy_head", "normalisers"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"critic_input": "state"}, r"no state\(\)"),
        ({"critic_input": "state", "critic_agents": ["a"]}, "critic_agents"),
        ({"critic_agents": ["c*"]}, r"'c\*', which is no agent"),
        ({"model_config": {"vf_share_layers": True}}, "vf_share_layers"),
    ],
)
def test_what_cannot_work_is_refused_when_built(start, settings, message):
    with pytest.raises(ConfigError, match=message):
        start(MAPPO, ParallelGame, **settings)


@pytest.mark.parametrize(("bad", "message"), [([np.nan], "NaN"), ([0, 0], "shape")])
def test_a_bad_state_is_an_env_error(start, bad, message):
    def state(env):
        return np.float32(bad if env.t == 3 else [0])

    with pytest.raises(EnvError, match=f"step 3 .*the state.*{message}"):
        start(MAPPO, lambda: with_state(ParallelGame(), state)).train()
