"""Every mistake in a change is reported at once, each with its key path."""

import subprocess
import sys

import pytest

from rondo import AlgorithmConfig, ConfigError, PolicySpec, PPOConfig
from rondo.config.fields import Fraction, Size, setting
from rondo.config.per_policy import as_seen_by
from rondo.config.settings import Settings

MISTAKES = {
    "gama": 0.9,
    "horizon": 5,
    "batch_mode": "complete_episodes",
    "num_epochs": 0,
    "model_config": {"fcnet_hidden": [8], "use_lsmt": True},
    "env_to_module": ["MeanStdFilter", "FrameStaking"],
    "policies": {"a": {"explor": True, "cofnig": {}}, "b": {"akt": "random"}},
}
PATHS = {
    *(("gama",), ("horizon",), ("batch_mode",), ("num_epochs",), ("env_to_module", 1)),
    *(("model_config", "fcnet_hidden"), ("model_config", "use_lsmt")),
    *(("policies", "a", "explor"), ("policies", "a", "cofnig"), ("policies", "b", "akt")),
}


def refusal(call, *arguments, **keywords):
    with pytest.raises(ConfigError) as raised:
        call(*arguments, **keywords)
    return raised.value


def paths(error):
    return {problem.key for problem in error.problems}


@pytest.mark.parametrize("read", [AlgorithmConfig.from_dict, PPOConfig().update_from_dict])
def test_a_dict(read):
    error = refusal(read, MISTAKES)
    assert paths(error) == PATHS
    assert str(error).splitlines() == [problem.message for problem in error.problems]


def test_a_builder_call():
    config = PPOConfig()
    error = refusal(config.training, gama=1, clip_parm=1, seed=1, lr=-1, num_sgd_iter=2)
    assert paths(error) == {("gama",), ("clip_parm",), ("seed",), ("lr",)}
    assert config == PPOConfig()
    error = refusal(config.callbacks, on_episode_ended=print, on_result=print)
    assert "'on_episode_ended'" in str(error) and "'on_result'" in str(error)


def test_a_policys_settings():
    error = refusal(as_seen_by, PPOConfig(), PolicySpec(config={"gama": 1, "lamda": 1}))
    assert paths(error) == {("config", "gama"), ("config", "lamda")}


def test_a_file(tmp_path):
    text = "gama: 1\nlr: 1\nhorizon: 5\nmodel:\n  use_lsmt: true\n  fcnet_hidden: [8]\n"
    (tmp_path / "a.yaml").write_text(text)
    lines = str(refusal(AlgorithmConfig.from_yaml, tmp_path / "a.yaml")).splitlines()
    expected = {1: "gama", 3: "horizon", 5: "use_lsmt", 6: "fcnet_hidden"}
    assert len(lines) == len(expected)
    for number, name in expected.items():
        assert any(f"line {number}: " in line and name in line for line in lines)


class RollingSettings(Settings):
    momentum: Fraction = setting(0.5, "training", "RLlib has one that Rondo refuses.")
    num_workers: Size = setting(1, "training", "RLlib has one that Rondo renames.")
    depth: int = 3


class RollingConfig(AlgorithmConfig):
    algorithm, settings_class, default_learner = "Rolling", RollingSettings, object


def test_a_users_setting_wins_over_rllibs_name_in_its_own_config_only():
    for config in (
        RollingConfig().training(momentum=0.25, num_workers=3),
        RollingConfig.from_dict({"algorithm": "Rolling", "momentum": 0.25, "num_workers": 3}),
    ):
        assert (config.momentum, config["num_workers"], config.num_env_runners) == (0.25, 3, 0)
    assert PPOConfig.from_dict({"num_workers": 3}).num_env_runners == 3
    assert "Adam" in str(refusal(PPOConfig.from_dict, {"momentum": 0.25}))


def test_a_plain_field_is_a_training_setting():
    assert RollingConfig().training(depth=5).depth == 5


def test_a_config_class_that_lacks_its_settings_says_so():
    unfinished = type("Unfinished", (AlgorithmConfig,), {"algorithm": "Mine"})
    assert "Unfinished must set the class attribute settings_class" in str(refusal(unfinished))


def test_rondos_own_names_need_no_rllib_table():
    script = """
import sys
from rondo.config.builder import AlgorithmConfig
from rondo.config.settings import Settings
class Mine(AlgorithmConfig):
    algorithm, settings_class = "Mine", Settings
config = Mine.from_dict({"model_config.use_lstm": True}).training(lr=0.5)
assert config.lr == 0.5 and "rondo.compat.rllib" not in sys.modules
assert config.num_workers == 0 and "rondo.compat.rllib" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_unknown_key_of_evaluation_config_is_named():
    config = PPOConfig().environment("CartPole-v1")
    with pytest.raises(ConfigError) as raised:
        config.evaluation(evaluation_config={"explor": True, "banana": 1}).build()
    keys = [problem.key for problem in raised.value.problems]
    assert keys == [("evaluation_config", "explor"), ("evaluation_config", "banana")]
