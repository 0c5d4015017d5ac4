"""Defaults learn; games mix algorithms; what cannot work is refused."""

import numpy as np
import pytest
from gymnasium import spaces

from rondo import AlgorithmConfig, ConfigError, PolicySpec
from tests.algorithms.task import OFFLINE, Task, best, demonstrate, score, tiny
from tests.support import changed_policies, train
from tests.toy_envs import AnySpaces, Riddles


def defaults(name, kind="discrete", **settings):
    given = {"algorithm": name, "env": Task, "env_config": {"kind": kind}, "seed": 0}
    return AlgorithmConfig.from_dict(given | {"num_env_runners": 0} | settings)


def assert_learns(config, env_steps, least):
    with config.build() as algo:
        assert score(algo) < 0.7
        while algo.train()["num_env_steps_sampled_lifetime"] < env_steps and score(algo) < least:
            pass
        assert score(algo) >= least


@pytest.mark.parametrize("name", ["A2C", "A3C", "IMPALA", "APPO"])
def test_on_policy_defaults_learn(name):
    assert_learns(defaults(name), 12_000, 1)


@pytest.mark.parametrize(("name", "kind"), [("SAC", "discrete"), ("SAC", "box"), ("TD3", "box")])
def test_replay_defaults_learn(name, kind):
    assert_learns(defaults(name, kind, min_sample_timesteps_per_iteration=100), 2000, 0.75)


def test_bcs_defaults_clone_an_expert_in_the_envs_own_units(tmp_path):
    folder = demonstrate(tmp_path / "expert", lambda obs: best(obs, "box"), 20, kind="box")
    assert_learns(defaults("BC", "box", input_=folder), 30_000, 0.9)


@pytest.mark.long
def test_marwils_defaults_beat_cloning_on_mostly_bad_data(tmp_path):
    random = np.random.default_rng(0)
    folder = demonstrate(tmp_path / "bad", lambda obs: best(obs) ^ int(random.random() < 0.75), 60)
    scores = {}
    for name in OFFLINE:
        with defaults(name, input_=folder).build() as algo:
            algo.fit(env_steps=8000, progress=False)
            scores[name] = score(algo)
    assert scores["BC"] < 0.2
    assert scores["MARWIL"] > 0.8


class MixedRiddles(Riddles):
    """Agent b answers with a real number."""

    def __init__(self):
        super().__init__("abc")
        self.action_spaces["b"] = spaces.Box(-1, 3, (1,))

    def pay(self, agent):
        if agent == "b":
            return 1 - abs(float(self.open[agent].action[0]) - self.cue(agent))
        return super().pay(agent)


def test_sac_and_td3_learn_as_single_policies_in_a_game_of_ppos():
    def spec(name):
        own = {"algorithm": name, "lr": 0.01, "train_batch_size": 32, "training_intensity": 4}
        own |= {"num_steps_sampled_before_learning_starts": 200}
        own |= {"model_config": {"fcnet_hiddens": [32]}, "replay_buffer_config": {"capacity": 2000}}
        return PolicySpec(config=AlgorithmConfig.from_dict(own))

    config = tiny("PPO", MixedRiddles, lr=0.03, train_batch_size=128, num_envs_per_env_runner=8)
    policies = {"a": spec("SAC"), "b": spec("TD3"), "c": PolicySpec()}
    config.multi_agent(policies=policies, policy_mapping={agent: agent for agent in "abc"})
    with config.build() as algo:
        learners = train(algo, 11)["learners"]
        scores = algo.evaluate(episodes=27, seed=0)["env_runners"]["module_episode_returns_mean"]
    assert [own["num_gradient_updates_lifetime"] for own in learners.values()] == [151, 151, 11]
    assert min(scores.values()) > 0.75


def test_a3c_and_impala_share_a_game_with_a_frozen_synchronous_policy(run):
    policies = {
        "a": PolicySpec(),
        "b": PolicySpec(config=AlgorithmConfig.from_dict({"algorithm": "A3C"})),
        "c": PolicySpec(config=AlgorithmConfig.from_dict({"algorithm": "SAC"})),
    }
    own = {"policies": policies, "policy_mapping": {agent: agent for agent in "abc"}}
    algo = run("IMPALA", env=lambda: Riddles("abc"), policies_to_train=["a", "b"], **own)
    before = algo.get_weights()
    algo.train()
    assert changed_policies(before, algo.get_weights()) == {"a", "b"}
    with pytest.raises(ConfigError, match="'c' has the synchronous learner SAC"):
        algo.reconfigure({"policies_to_train": None})
    assert algo.trained_policies == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "other", "message"),
    [
        ("IMPALA", "PPO", "'b' has the synchronous learner PPO"),
        ("A2C", "APPO", "'a' has the synchronous learner A2C"),
        ("A3C", "DQN", "'b' has the synchronous learner DQN"),
        ("PPO", "BC", "offline and online learners cannot mix"),
    ],
)
def test_learners_of_different_cadences_are_refused(name, other, message, run):
    policies = {
        "a": PolicySpec(),
        "b": PolicySpec(config=AlgorithmConfig.from_dict({"algorithm": other})),
    }
    with pytest.raises(ConfigError, match=message):
        run(name, env=Riddles, policies=policies, policy_mapping={"a": "a", "b": "b"})


BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("name", "space", "settings", "message"),
    [
        ("TD3", spaces.Discrete(2), {}, "TD3 needs Box actions"),
        ("TD3", spaces.Tuple([BOX, spaces.Discrete(2)]), {}, "TD3 needs Box actions"),
        ("TD3", spaces.Box(0, np.inf, (1,)), {}, "finite bounds"),
        ("SAC", spaces.Tuple([BOX, spaces.Discrete(2)]), {}, "Box actions or choices, not both"),
        ("SAC", spaces.Box(-np.inf, np.inf, (1,)), {}, "finite bounds"),
        ("SAC", BOX, {"normalize_actions": False}, "normalize_actions"),
        ("SAC", BOX, {"model_config": {"free_log_std": True}}, "free_log_std"),
        ("SAC", BOX, {"target_entropy": "high"}, "target_entropy"),
        ("TD3", BOX, {"policy_delay": 0}, "policy_delay"),
    ],
)
def test_what_sac_and_td3_cannot_drive_is_refused(name, space, settings, message, run):
    with pytest.raises(ConfigError, match=message):
        run(name, env=lambda: AnySpaces(action_space=space), **settings)
