"""The builder and the flat dict."""

import copy
import math
import pickle

import numpy as np
import pytest

from rondo import UNSET, AlgorithmConfig, ConfigError, PolicySpec, PPOConfig
from rondo.config.fields import value_at


def test_builder_and_flat_dict_agree():
    config = PPOConfig()
    returned = (
        config.environment("Pendulum-v1", env_config={"g": 9.0})
        .env_runners(num_envs_per_env_runner=3)
        .training(lr=0.25, lambda_=0.5)
        .rl_module(model_config={"fcnet_hiddens": (8, 4)})
        .learners(compute="torch")
        .evaluation(evaluation_interval=5)
        .debugging(seed=7)
    )
    expected = {
        "algorithm": "PPO",
        "env": "Pendulum-v1",
        "env_config": {"g": 9.0},
        "num_envs_per_env_runner": 3,
        "lr": 0.25,
        "lambda_": 0.5,
        "compute": "torch",
        "evaluation_interval": 5,
        "seed": 7,
    }
    flat = config.to_dict()
    assert returned is config
    assert {name: flat[name] for name in expected} == expected
    assert {name: getattr(config, name) for name in expected} == expected
    assert flat["model_config"]["fcnet_hiddens"] == [8, 4]
    rebuilt = AlgorithmConfig.from_dict(flat)
    assert type(rebuilt) is PPOConfig
    assert rebuilt.to_dict() == flat
    assert rebuilt == config != PPOConfig()


def test_defaults_sample_here_and_do_not_cap_the_critic():
    config = PPOConfig()
    assert (config.num_env_runners, config.vf_clip_param, config.compute) == (0, None, "auto")


@pytest.mark.parametrize(
    ("given", "name", "value"),
    [
        ({"train_batch_size_per_learner": 512}, "train_batch_size", 512),
        ({"lambda": 0.5}, "lambda_", 0.5),
        ({"train_batch_size": 1e4}, "train_batch_size", 10_000),
        ({"num_epochs": np.int64(3)}, "num_epochs", 3),
        ({"gamma": np.float32(0.5)}, "gamma", 0.5),
        ({"gamma": 1}, "gamma", 1.0),
        ({"vf_clip_param": math.inf}, "vf_clip_param", None),
        ({"lr": ((0, 1), (1e3, 0))}, "lr", [[0, 1.0], [1000, 0.0]]),
        ({"train_batch_size": 100}, "minibatch_size", 100),
        ({"policies": ["a"]}, "policies", {"a": PolicySpec()}),
    ],
)
def test_other_spellings(given, name, value):
    found = AlgorithmConfig.from_dict(given).to_dict()[name]
    assert found == value
    assert type(found) is type(value)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"env_config.g": 2}, {"g": 2, "wind": {"x": 1, "y": 2}, 3: "c"}),
        ({"env_config.wind.x": 5}, {"g": 1, "wind": {"x": 5, "y": 2}, 3: "c"}),
        ({"env_config.3": "d"}, {"g": 1, "wind": {"x": 1, "y": 2}, 3: "d"}),
        ({"env_config": {"wind": {"z": 0}}}, {"g": 1, "wind": {"z": 0}, 3: "c"}),
        ({"env_config": {"wind": UNSET, "h": None}}, {"g": 1, 3: "c", "h": None}),
        ({"env_config.wind.y": UNSET}, {"g": 1, "wind": {"x": 1}, 3: "c"}),
        ({"env_config": UNSET}, {}),
    ],
)
def test_dotted_keys_merges_and_unset(change, expected):
    config = PPOConfig().environment(env_config={"g": 1, "wind": {"x": 1, "y": 2}, 3: "c"})
    assert config.update_from_dict(change).env_config == expected


def test_unset_restores_a_default():
    config = PPOConfig().training(lr=0.5).rl_module(model_config={"fcnet_hiddens": [3]})
    assert config.update_from_dict({"lr": UNSET, "model_config.fcnet_hiddens": UNSET}) == (
        PPOConfig()
    )


def test_new_mapping_rules_come_first_and_the_builder_replaces_them():
    config = PPOConfig().multi_agent(policy_mapping={"*": "a"})
    assert list(config.update_from_dict({"policy_mapping": {"x": "b"}}).policy_mapping) == [*"x*"]
    assert config.multi_agent(policy_mapping={"y": "c"}).policy_mapping == {"y": "c"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"policy_mapping": {"a": "p", "*": "q"}}, {"policy_mapping": {"*": "q", "a": "p"}}),
        ({"env": lambda: 1}, {"env": lambda: 2}),
        ({"env_config": {"a": (1,)}}, {"env_config": {"a": [1]}}),
    ],
    ids=["mapping order", "lambdas", "tuple and list"],
)
def test_configs_of_different_runs_are_not_equal(first, second):
    assert PPOConfig.from_dict(first) == PPOConfig.from_dict(first) != PPOConfig.from_dict(second)


def test_a_config_shares_no_container_with_its_user():
    given = {"sizes": [1]}
    config = PPOConfig().environment(env_config=given)
    given["sizes"].append(2)
    config.to_dict()["env_config"]["sizes"].append(3)
    with pytest.raises(ConfigError, match="would not change"):
        config.env_config["sizes"] = [4]
    assert config.env_config == {"sizes": [1]}


@pytest.mark.parametrize(
    "duplicate", [PPOConfig.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_copies_are_independent(duplicate):
    config = PPOConfig().training(lr=0.5, gamma=0.25)
    other = duplicate(config).training(lr=0.1)
    assert (config.lr, other.lr, other.gamma) == (0.5, 0.1, 0.25)


def test_a_built_algorithm_keeps_a_frozen_copy():
    config = PPOConfig().environment("CartPole-v1").training(lr=0.5)
    with config.build_algo() as algo:
        config.lr = 0.1
        with pytest.raises(ConfigError, match="frozen"):
            algo.config.training(lr=0.2)
        with pytest.raises(ConfigError, match="frozen"):
            algo.config.update_from_dict({"lr": 0.2})
        with pytest.raises(ConfigError, match="frozen"):
            algo.config.lr = 0.2
        assert algo.config.copy().training(lr=0.2).lr == 0.2
        assert (algo.config.lr, config.lr) == (0.5, 0.1)
        assert config.seed is None
        assert isinstance(algo.config.seed, int)


@pytest.mark.parametrize(("step", "value"), [(0, 1), (25, 1.5), (100, 3), (200, 1.5), (999, 0)])
def test_schedules_are_linear_between_points_and_then_constant(step, value):
    assert value_at([[0, 1.0], [100, 3.0], [300, 0.0]], step) == value
