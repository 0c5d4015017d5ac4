"""Suggestions, and the places of exceptions."""

import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError, PPOConfig
from rondo.errors import Problem, describe_with_place, suggest
from tests.training.helpers import small

SETTINGS = PPOConfig.sections()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("gama", "gamma"),
        ("LR", "lr"),
        ("evn", "env"),
        ("clip_parm", "clip_param"),
        ("num_epcohs", "num_epochs"),
        ("entropy", "entropy_coeff"),
        ("entropy_coef", "entropy_coeff"),
        ("numEnvRunners", "num_env_runners"),
        ("batch_size", "train_batch_size"),
        ("coeff_kl", "kl_coeff"),
    ],
)
def test_a_close_name_is_offered(given, meant):
    assert suggest(given, SETTINGS) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize(
    "given",
    [
        "evaluation_num_episodes",
        "simple_optimizer",
        "soft_horizon",
        "epsilon",
        "learning_rate",
        "_",
    ],
)
def test_an_unrelated_name_is_not(given):
    assert suggest(given, SETTINGS) == "No valid name is close to it."


def test_a_few_names_are_listed_when_none_is_close():
    assert suggest("blue_team", ["red_team", "x"]) == "Choose from 'red_team', 'x'."


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: spaces.Box(1, 0),
        lambda: json.loads("{"),
        lambda: np.random.default_rng().integers(0),
        lambda: PPOConfig().training(gamma=2),
    ],
    ids=["installed", "standard", "compiled", "rondo"],
)
def test_the_place_is_the_users_line_and_not_the_librarys(mistake):
    with pytest.raises(Exception) as raised:
        mistake()
    place = f"(at {__file__}:{mistake.__code__.co_firstlineno})"
    assert describe_with_place(raised.value).endswith(place)


def test_without_a_users_frame_the_place_is_the_installed_packages():
    with pytest.raises(ValueError) as raised:
        spaces.Box(1, 0)
    error = raised.value.with_traceback(raised.value.__traceback__.tb_next)
    assert "box.py:" in describe_with_place(error)
    assert describe_with_place(ValueError("never raised")) == "ValueError: never raised"


@pytest.mark.parametrize("hook", ["on_episode_end", "on_train_result"])
def test_rondos_error_inside_a_callback_names_the_callbacks_line(hook):
    def log(metrics_logger):
        metrics_logger.log_value("k", "text")

    with small().callbacks(**{hook: log}).build() as algo, pytest.raises(ConfigError) as raised:
        algo.train()
    assert str(raised.value).endswith(
        f"(in {hook}, at {__file__}:{log.__code__.co_firstlineno + 1})"
    )


def test_problems_survive_the_trip_from_another_process():
    error = ConfigError.of([Problem(("a", 0), "One."), Problem(("b",), "Two.")])
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.problems) == ("One.\nTwo.", error.problems)
