"""Mistakes are refused before training, with the key and any close valid name."""

import math

import pytest

from rondo import UNSET, AlgorithmConfig, ConfigError, PPOConfig

NUMBERS = [name for name, value in PPOConfig().to_dict().items() if type(value) in (int, float)]
NUMBERS += ["vf_clip_param", "evaluation_interval", "seed", "rollout_fragment_length"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "'gama'.*'gamma'"),
        ({"gama": UNSET}, "'gama'.*'gamma'"),
        ({"mini_batch_size": 8}, "'mini_batch_size'.*'minibatch_size'"),
        ({"env_confg.g": 1}, "'env_confg'.*'env_config'"),
        ({"model_config": {"fcnet_hidden": [8]}}, "'model_config.fcnet_hidden'.*'fcnet_hiddens'"),
        ({"model_config.free_logstd": True}, "'model_config.free_logstd'.*'free_log_std'"),
        ({"fcnet_hiddens": [8]}, "'model_config.fcnet_hiddens'"),
        ({"policies": {"a": {"explor": True}}}, "'policies.a.explor'.*'explore'"),
        ({"algorithm": "PP0"}, "'PP0'.*'PPO'"),
        ({"gamma": 1.01}, "gamma cannot be 1.01"),
        ({"lambda_": 2}, "lambda_ cannot be 2"),
        ({"num_epochs": 0}, "num_epochs cannot be 0"),
        ({"num_epochs": 2.5}, "num_epochs.*whole"),
        ({"num_envs_per_env_runner": 0}, "num_envs_per_env_runner cannot be 0"),
        ({"grad_clip": 0}, "grad_clip cannot be 0"),
        ({"lr": math.inf}, "lr.*finite"),
        ({"lr": []}, "lr.*pairs"),
        ({"lr": [0, 1e-3]}, "lr.*pairs"),
        ({"lr": [[5, 1e-3]]}, "lr.*step 0"),
        ({"lr": [[0, 1], [9, 1], [9, 0]]}, "lr.*increase"),
        ({"lr": [[0, math.nan]]}, "lr.*finite"),
        ({"lr": [[0, -1]]}, "lr.*negative"),
        ({"lr.x": 1}, "lr"),
        ({"compute": "numba"}, "compute.*'kernels'"),
        ({"model_config.fcnet_hiddens": [8, 0]}, "model_config.fcnet_hiddens.1 cannot be 0"),
        ({"model_config.fcnet_hiddens": 8}, "model_config.fcnet_hiddens.*list"),
        ({"model_config.fcnet_activation": "tan"}, "fcnet_activation.*'tanh'"),
        ({"model_config": 3}, "model_config.*dict"),
        ({"env": object()}, "env.*factory"),
        ({"callbacks_class": print}, "callbacks_class.*rondo.Callback"),
        ({"train_batch_size": 8, "train_batch_size_per_learner": 9}, "one setting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_change_is_explained_and_changes_nothing(settings, message):
    config = PPOConfig()
    with pytest.raises(ConfigError, match=message):
        config.update_from_dict({"clip_param": 0.7, **settings})
    assert config == PPOConfig()


@pytest.mark.parametrize("value", [math.nan, -1, True, "1"])
def test_every_number_is_checked(value):
    for name in NUMBERS:
        with pytest.raises(ConfigError, match=f"^{name} cannot be"):
            AlgorithmConfig.from_dict({name: value})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda config: config.training(gama=1), "'gama'.*'gamma'"),
        (lambda config: config.training(seed=1), r"'seed' belongs in \.debugging\(\)"),
        (lambda config: config.callbacks(on_episode_ended=print), "mean 'on_episode_end'"),
        (lambda config: setattr(config, "gama", 1), "'gama'.*'gamma'"),
        (lambda config: setattr(config, "gamma", 2), "gamma cannot be 2"),
    ],
)
def test_the_builder_checks_too(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake(PPOConfig())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": None}, "No env"),
        ({"env": "Cartpol-v1"}, "'Cartpol-v1'.*'CartPole-v1'"),
        ({"env": "gymnasium.envs.classic_control:CartpoleEnv"}, "'CartpoleEnv'.*'CartPoleEnv'"),
        ({"env": "no_such_module:Env"}, "Cannot import 'no_such_module'"),
        ({"env_config.sutton_barto": True}, "env_config.sutton_barto.*'sutton_barto_reward'"),
        ({"minibatch_size": 65, "train_batch_size": 64}, r"minibatch_size \(65\).*size \(64\)"),
        ({"policies_to_train": ["default"]}, "policies_to_train.*'default_policy'"),
        ({"policy_mapping": {"*": "a"}, "policy_mapping_fn": str}, "policy_mapping_fn"),
    ],
)
def test_building_refuses(settings, message):
    config = AlgorithmConfig.from_dict({"env": "CartPole-v1", **settings})
    with pytest.raises(ConfigError, match=message):
        config.build()
