"""What callbacks and subclasses can do to `fit`."""

import pytest

import rondo
from rondo import ConfigError, EnvError
from tests.checkpoint.helpers import Dial
from tests.support import PPO
from tests.training.folders import fit, kept, logged


def test_a_callback_ends_fit_and_the_next_call_goes_on(start, tmp_path):
    def stop_at_two(result):
        result["done"] = result["training_iteration"] == 2

    algo = start(PPO, Dial, callbacks_on_train_result=stop_at_two, checkpoint_interval=9)
    result = fit(algo, tmp_path, 4)
    assert (result["training_iteration"], result["stop_reason"], kept(tmp_path)) == (2, "done", [2])
    assert fit(algo, tmp_path, 4)["stop_reason"] == "iterations"


@pytest.mark.parametrize("error", [EnvError, ZeroDivisionError])
def test_an_error_in_an_evaluation_leaves_no_gap(start, tmp_path, error):
    def fail_once(algorithm):
        if algorithm.iteration == 2:
            raise error

    settings = {"evaluation_interval": 2, "evaluation_duration": 1, "checkpoint_interval": 1}
    with pytest.raises(error):
        fit(start(PPO, Dial, callbacks_on_evaluate_end=fail_once, **settings), tmp_path, 4)
    assert logged(tmp_path) == [1, 2]
    with rondo.Algorithm.from_checkpoint(tmp_path, {"callbacks_on_evaluate_end": None}) as algo:
        fit(algo, tmp_path, 4)
    assert logged(tmp_path) == [1, 2, 3, 4]


def test_rondos_own_methods_are_called(tmp_path):
    def noting(name):
        def method(self, *arguments, **keywords):
            called.add(name)
            return getattr(rondo.PPO, name)(self, *arguments, **keywords)

        return method

    called, names = set(), {"train", "evaluate", "save", "restore", "stop"}
    mine = type("Mine", (rondo.PPO,), {name: noting(name) for name in names})
    with mine(PPO.config(Dial, evaluation_interval=1, evaluation_duration=1)) as algo:
        fit(algo, tmp_path, 1)
    with mine.from_checkpoint(tmp_path) as algo:
        fit(algo, tmp_path, 2)
    assert (called, logged(tmp_path)) == (names, [1, 2])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("training_step", "learner_class"),
        ("step", "Override `train`"),
        ("setup", "on_algorithm_init"),
        ("cleanup", "Override `stop`"),
        ("save_checkpoint", "Override `save`"),
        ("load_checkpoint", "Override `restore`"),
        ("log_result", "on_train_result"),
    ],
)
def test_a_method_that_would_never_be_called_is_refused(name, advice):
    mixin = type("Mixin", (), {name: lambda self: None})
    with pytest.raises(ConfigError, match=f"Mine.{name}.*{advice}"):
        type("Mine", (mixin, rondo.PPO), {})(PPO.config(Dial))


def test_get_state_may_be_overridden_but_checkpoints_do_not_call_it(caplog):
    class Mine(rondo.PPO):
        def get_state(self):
            return {**super().get_state(), "mine": 1}

    with Mine(PPO.config(Dial)) as algo:
        assert algo.get_state()["mine"] == 1
    assert "Checkpoints do not call Mine.get_state" in caplog.text


@pytest.mark.parametrize(
    ("name", "words"),
    [("train", "must return"), ("evaluate", "must return"), ("save", "does not take")],
)
def test_an_override_that_does_not_fit_is_named(tmp_path, name, words):
    mine = type("Mine", (rondo.PPO,), {name: lambda self: None})
    with (
        mine(PPO.config(Dial, evaluation_interval=1)) as algo,
        pytest.raises(ConfigError, match=f"{name}.*{words}"),
    ):
        fit(algo, tmp_path, 1)
