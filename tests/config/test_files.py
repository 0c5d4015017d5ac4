"""YAML files and `--set`."""

import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rondo import AlgorithmConfig, ConfigError, PolicySpec, PPOConfig
from rondo.config.files import parse_assignments


@pytest.fixture
def read(tmp_path):
    def read(text, overrides=None):
        path = tmp_path / "settings.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return AlgorithmConfig.from_yaml(path, overrides)

    return read


@pytest.mark.parametrize(
    "value",
    [
        {2: "b", 1: "a", "1": "c"},
        (1, [2, (3,)], ()),
        {("red", 0): 1.5},
        {"$tuple": [1], "a.b": 2},
        ["1e3", "no", "null", "2024-01-01", "*", "é", ""],
        [1e-7, 1e22, 0.1 + 0.2, -math.inf, 2**70, True, None],
        np.array([[1.5, 2]], np.float32),
        Path("maps/a.txt"),
    ],
    ids=repr,
)
def test_env_config_survives_yaml(read, value):
    config = PPOConfig().environment("CartPole-v1", env_config={"value": value, 7: 0})
    assert repr(read(config.to_yaml()).env_config) == repr({"value": value, 7: 0})


def test_a_whole_config_survives_yaml(read):
    mapping = {"z_0": "b", 3: "a", ("red", 1): "a", "*": "b"}
    config = (
        PPOConfig()
        .environment(CartPoleEnv)
        .training(lr=[[0, 1e-3], [1000, 1e-5]], grad_clip=None)
        .multi_agent(
            policies={"b": PolicySpec(), "a": PolicySpec(explore=True)},
            policy_mapping=mapping,
            policies_to_train=["b"],
        )
    )
    loaded = read(config.to_yaml())
    assert loaded.to_dict() == config.to_dict()
    assert list(loaded.policy_mapping) == list(mapping)
    assert list(loaded.policies) == ["b", "a"]


def test_a_lambda_is_asked_for_again(read):
    text = PPOConfig().environment(lambda: CartPoleEnv()).to_yaml()
    with pytest.raises(ConfigError, match=r"env was .*lambda.*--set env="):
        read(text)
    assert read(text, {"env": CartPoleEnv}).env is CartPoleEnv


def test_a_config_read_from_yaml_can_be_written_back(read):
    config = read("env_config: {start: 2024-01-31}")
    assert read(config.to_yaml()).env_config == config.env_config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_typed_file_with_overrides(read, encoding):
    text = "algorithm: ppo\r\nlr: 3e-4  # é\r\ntrain_batch_size: 1e3\r\nenv_config: {g: 1, h: 2}"
    config = read(text.encode(encoding), {"env_config.g": 5, "train_batch_size_per_learner": 300})
    assert (config.lr, config.train_batch_size, config.env_config) == (3e-4, 300, {"g": 5, "h": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold settings"),
        ("- lr: 1", "must hold settings"),
        ("lr: 1\nlr: 2", "line 2.*duplicate"),
        ("lr: 1\n\tgamma: 1", "line 2"),
        ("lr: .nan", "lr.*finite"),
        ("use_kl_loss: nope", "use_kl_loss.*true or false"),
        ("env_config: {a: {$tuple: 3}}", "Cannot read"),
        (b"env: \xff\xfe", "not valid YAML"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 3e-4),
        (" 12", 12),
        ("False", False),
        ("None", None),
        ("null", None),
        ("[[0, 1e-3], [100, 0]]", [[0, 1e-3], [100, 0]]),
        ("{1: a}", {1: "a"}),
        ("a=b", "a=b"),
        ("package.module:name", "package.module:name"),
    ],
)
def test_set_reads_its_value_as_yaml(text, value):
    assert repr(parse_assignments([f"a.b={text}"])) == repr({"a.b": value})


@pytest.mark.parametrize("text", ["lr", "lr=", "=3", "lr=[1"])
def test_malformed_set(text):
    with pytest.raises(ConfigError, match="--set"):
        parse_assignments([text])
