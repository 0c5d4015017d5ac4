"""`best/` compares only scores that were earned under the same env settings."""

import numpy as np
import pytest

from rondo import Algorithm
from rondo.reporting.report.groups import group_runs
from rondo.reporting.report.runs import read_runs
from tests.checkpoint.helpers import Dial, contents
from tests.support import PPO
from tests.training.folders import best_iteration, fit

EASY = {"env_config": {"length": 1, "pay": 9}, "checkpoint_interval": 1}
EVALUATED = {"evaluation_interval": 1, "evaluation_duration": 1}


def harder(algorithm):
    if algorithm.iteration == 1:
        algorithm.reconfigure({"env_config.pay": 1})


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_a_curriculum_with_a_resume_at_any_point(start, tmp_path, stop):
    fit(start(PPO, Dial, callbacks_on_train_result=harder, **EASY, **EVALUATED), tmp_path, stop)
    with Algorithm.from_checkpoint(tmp_path, trusted=True) as algo:
        fit(algo, tmp_path, 4)
    assert best_iteration(tmp_path) == 2  # The first score of the hard level. The rest tie with it.


@pytest.mark.parametrize(
    ("changes", "best"),
    [({"env_config.pay": 1}, 3), ({"evaluation_config": {"env_config.pay": 1}}, 3), ({"lr": 0}, 1)],
)
def test_a_resume_with_changes(start, tmp_path, changes, best):
    fit(start(PPO, Dial, **EASY, **EVALUATED), tmp_path, 2)
    with Algorithm.from_checkpoint(tmp_path, changes) as algo:
        fit(algo, tmp_path, 4)
    assert best_iteration(tmp_path) == best
    assert (tmp_path / "previous-best").exists() == (best == 3)


@pytest.mark.parametrize(("fill", "best"), [(0, 1), (1, 2)])
def test_large_arrays_are_compared_by_their_values(start, tmp_path, fill, best):
    settings = EASY | EVALUATED | {"env_config.extra": np.zeros(2000)}
    fit(start(PPO, Dial, **settings), tmp_path, 1)
    with Algorithm.from_checkpoint(
        tmp_path, {"env_config.extra": np.full(2000, fill, "d")}
    ) as algo:
        fit(algo, tmp_path, 2)
    assert best_iteration(tmp_path) == best
    shown = group_runs(read_runs([tmp_path]))[0].settings["env_config.extra"]
    assert shown.count("float64 array (2000,)") == best  # The old one too, if it changed.


def test_a_fixed_evaluation_env_stays_comparable(start, tmp_path):
    fixed = {"evaluation_config": {"env_config": {"pay": 5}}, "callbacks_on_train_result": harder}
    fit(start(PPO, Dial, **EASY, **EVALUATED, **fixed), tmp_path, 3)
    assert best_iteration(tmp_path) == 1


@pytest.mark.parametrize("stop", [1, 2, 6])
def test_a_training_mean_counts_once_its_window_holds_no_older_episode(start, tmp_path, stop):
    sizes = {"metrics_num_episodes_for_smoothing": 60, "train_batch_size": 24}
    fit(start(PPO, Dial, callbacks_on_train_result=harder, **EASY, **sizes), tmp_path, stop)
    with Algorithm.from_checkpoint(tmp_path, trusted=True) as algo:
        fit(algo, tmp_path, 6)
    assert best_iteration(tmp_path) == 4  # Iterations 2 to 4 play 72 episodes.


def test_a_change_between_two_fits_counts_though_train_reported_it(start, tmp_path):
    algo = start(PPO, Dial, **EASY, metrics_num_episodes_for_smoothing=60, train_batch_size=24)
    fit(algo, tmp_path, 1)
    harder(algo)
    algo.train()
    fit(algo, tmp_path, 6)
    assert best_iteration(tmp_path) == 5  # Rondo counts the window from the second `fit`.


def test_the_best_of_the_last_env_is_kept(start, tmp_path):
    def files(name):
        found = contents(tmp_path / name).items()
        return {path.relative_to(tmp_path / name): content for path, content in found}

    algo = start(PPO, Dial, **EASY, **EVALUATED)
    fit(algo, tmp_path, 1)
    (tmp_path / "best/notes").mkdir()
    (tmp_path / "best/notes/mine.txt").write_text("As an overridden save may write.")
    for pay in 1, 2:
        before = files("best")
        algo.reconfigure({"env_config.pay": pay})
        fit(algo, tmp_path, algo.iteration + 2)
        assert files("previous-best") == before != files("best")
    with Algorithm.from_checkpoint(tmp_path / "previous-best") as previous:
        assert (previous.iteration, previous.config.env_config["pay"]) == (2, 1)
