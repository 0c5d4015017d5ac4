"""One policy taken away whole, adapted to a changed env, or brought into another run."""

import shutil

import numpy as np
import pytest
from gymnasium import spaces

from rondo import Algorithm, AlgorithmConfig, CheckpointError, ConfigError, Policy, PolicySpec
from rondo.connectors import ActionLambda, FrameStacking, MeanStdFilter, ObservationLambda
from tests.checkpoint.helpers import Dial, Trio, future, plays, points, saved_run, scrambled
from tests.connectors.test_joint import SumOfOthers
from tests.support import DQN, PPO, changed_policies, gathered, train
from tests.toy_envs import AnySpaces, box

ONLY = "default_policy"


def first_three(batch):
    return batch[:, :3]


def reverse(batch):
    return 2 - batch


def test_a_loaded_policy_acts_as_the_live_one_and_keeps_its_statistics(
    build, compute, tmp_path, monkeypatch
):
    own = {"env_config": {"centre": 1000}, "env_to_module": [MeanStdFilter()], "compute": compute}
    algo, seen = build(Dial, **own), points(centre=1000)
    algo.train()
    algo.set_weights({ONLY: scrambled(algo.get_policy()).get_weights()})
    expected, path = plays(algo.get_policy(), seen), algo.save(tmp_path / "run")
    assert len(set(expected)) > 1
    monkeypatch.setattr(Dial, "__init__", None)  # So that making an env would raise.
    loaded = Policy.from_checkpoint(path)
    for policy in loaded, Policy.from_checkpoint(loaded.save(tmp_path / "alone")):
        assert [policy.act(obs) for obs in seen] == expected
        policy.act(seen[0] + 500, explore=True)
        np.testing.assert_equal(policy.get_weights(), algo.get_weights()[ONLY])
    with pytest.raises(CheckpointError, match="one policy, not a run"):
        Algorithm.from_checkpoint(tmp_path / "alone")


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=-7), spaces.Box(10, 20, (2,), np.float64)], ids=str
)
def test_a_loaded_policys_actions_are_in_the_envs_space(recipe, build, tmp_path, space):
    space = space if recipe.accepts(space) else spaces.Discrete(2, start=5)
    observations = spaces.Dict(z=spaces.Discrete(3, start=4), a=spaces.Tuple([box(2)]))
    algo = build(lambda: AnySpaces(observations, space))
    policy = Policy.from_checkpoint(algo.save(tmp_path))
    assert (policy.observation_space, policy.action_space) == (observations, space)
    for obs in (observations.sample() for _ in range(5)):
        assert space.contains(policy.act(obs, explore=True))
        np.testing.assert_allclose(policy.act(obs), algo.get_policy().act(obs), rtol=1e-5)


@pytest.mark.parametrize(
    "memory", [{"model_config.use_lstm": True}, {"env_to_module": [FrameStacking(3)]}]
)
def test_each_actor_starts_blank(start, tmp_path, memory):
    live = scrambled(start(PPO, Dial, **memory).get_policy())
    policy, seen = Policy.from_checkpoint(live.save(tmp_path)), points()
    assert plays(policy, seen) == plays(policy, seen) == plays(live, seen)
    assert plays(policy, seen) != [policy.actor().act(obs) for obs in seen]
    with pytest.raises(ConfigError, match=r"actor\(\)"):
        policy.act(seen[0])


def test_several_policies_need_an_id(tmp_path):
    policies = {"a": PolicySpec(), "b": PolicySpec(), "c": PolicySpec(act="random")}
    path = saved_run(tmp_path, Trio, policies=policies)
    for policy_id, words in (None, "'a', 'b', 'c'"), ("bb", "mean 'b'"), ("c", "scripted"):
        with pytest.raises(CheckpointError, match=words):
            Policy.from_checkpoint(path, policy_id)
    with Algorithm.from_checkpoint(path) as algo:
        weights = Policy.from_checkpoint(path, "b").get_weights()
        np.testing.assert_equal(weights, algo.get_weights()["b"])


def test_a_policy_behind_joint_connectors_says_how_to_feed_it(tmp_path, caplog):
    policy = Policy.from_checkpoint(saved_run(tmp_path, Trio, joint=[SumOfOthers()]))
    assert "policy.joint(" in caplog.text
    fed = policy.joint({"a": np.ones(3, "f"), "b": np.full(3, 2, "f")})["a"]
    assert fed.tolist() == [1, 1, 1, 2, 2, 2]
    assert policy.act(fed) in range(3)


def test_edited_pipelines_fit_a_changed_env_and_are_saved(tmp_path):
    path = saved_run(tmp_path / "run", env_to_module=[MeanStdFilter(), FrameStacking(2)])
    policy, seen = scrambled(Policy.from_checkpoint(path)), points(size=5)
    expected = [2 - action for action in plays(policy, seen[:, :3])]
    with pytest.raises(ConfigError, match="observes"):
        plays(policy, seen)
    policy.env_to_module.prepend(ObservationLambda(first_three, space=box(3)))
    policy.module_to_env.append(ActionLambda(reverse, space=spaces.Discrete(3)))
    assert plays(policy, seen) == expected
    again = Policy.from_checkpoint(policy.save(tmp_path / "edited"), trusted=True)
    assert plays(again, seen) == expected


def test_two_versions_play_one_game_and_resume_once_the_source_is_gone(recipe, start, tmp_path):
    path = saved_run(tmp_path / "run", Trio, recipe, env_to_module=[MeanStdFilter()])
    old = scrambled(Policy.from_checkpoint(path))
    spec = PolicySpec(
        checkpoint=old.save(tmp_path / "old"),
        env_to_module=[ObservationLambda(first_three, space=box(3))],
        module_to_env=[ActionLambda(reverse)],
    )
    own = {"policy_mapping": {"a": "old", "*": "new"}, "policies_to_train": ["new"]}
    own["policies"] = {"old": spec, "new": PolicySpec()}
    algo = start(PPO, Trio, env_config={"size": 5}, **own)
    before = algo.get_weights()
    train(algo, 2)
    moves = [(obs, action) for agent, obs, action in gathered(algo, "moves") if agent == "a"]
    assert len(moves) == 48
    assert all(action == 2 - old.act(np.array(obs[:3], "f")) for obs, action in moves)
    assert changed_policies(before, algo.get_weights()) == {"new"}

    algo.save(tmp_path / "game")
    shutil.rmtree(tmp_path / "old")
    moved, expected = (tmp_path / "game").rename(tmp_path / "moved"), future(algo)
    with AlgorithmConfig.from_checkpoint(moved, trusted=True).build() as built:
        built.restore(moved)
        np.testing.assert_equal(future(built), expected)
    with Algorithm.from_checkpoint(moved, trusted=True) as resumed:
        resumed.save(tmp_path / "again")
        shutil.rmtree(moved)
        resumed.reconfigure({"evaluation_duration": 1})
        np.testing.assert_equal(future(resumed)[1], expected[1])
    with Algorithm.from_checkpoint(tmp_path / "again", trusted=True) as resumed:
        np.testing.assert_equal(future(resumed), expected)


def test_a_saved_policy_trains_further_with_its_own_network(recipe, build, tmp_path):
    own = {"model_config.fcnet_hiddens": [5], "env_to_module": [MeanStdFilter()]}
    path = saved_run(tmp_path / "source", recipe=recipe, **own)
    algo = build(Dial, policies={ONLY: PolicySpec(checkpoint=path)}, lr=0.02)
    before = algo.get_weights()
    np.testing.assert_equal(before[ONLY], Policy.from_checkpoint(path).get_weights())
    assert algo.train()["learners"][ONLY]["lr"] == 0.02
    assert changed_policies(before, algo.get_weights()) == {ONLY}
    with Algorithm.from_checkpoint(algo.save(tmp_path / "further")) as resumed:
        np.testing.assert_equal(future(resumed), future(algo))


@pytest.mark.parametrize(
    ("env_config", "fields", "words"),
    [
        ({"size": 5}, {}, "env_to_module"),
        ({"actions": 2}, {}, "Discrete"),
        ({}, {"config": {"algorithm": "PPO"}}, "DQN"),
        ({}, {"config": {"model_config": {"fcnet_hiddens": [3]}}}, "fcnet_hiddens"),
    ],
)
def test_a_saved_policy_that_does_not_fit(start, tmp_path, env_config, fields, words):
    spec = PolicySpec(checkpoint=saved_run(tmp_path, recipe=DQN), **fields)
    with pytest.raises(ConfigError, match=f"{ONLY}.*{words}"):
        start(PPO, Dial, env_config=env_config, policies={ONLY: spec})
