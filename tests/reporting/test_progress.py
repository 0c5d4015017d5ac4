"""The running episodes in a result, and what the panel and the plain lines say."""

import re
from contextlib import closing

import gymnasium
import pytest

from rondo.reporting.metrics import RunningEpisodes, report_running
from rondo.reporting.progress import LiveProgress
from rondo.training.stopping import StopCriteria
from tests.training.helpers import Ticker, small


def running(result):
    keys = "num_episodes_running", "running_episode_return_mean", "running_episode_len_mean"
    return tuple(result["env_runners"][key] for key in keys)


def test_running_episodes_are_reported_before_and_after_any_has_ended():
    with small(env_config={"length": 30}).build() as algo:
        assert running(algo.fit(iterations=0, progress=False)) == (0, None, None)
        assert [running(algo.train()) for _ in range(3)] == [(2, 40, 20), (2, 20, 10), (2, 0, 0)]
        assert "num_episodes_running" not in algo.evaluate(1)["env_runners"]


def test_running_episodes_are_merged_across_runners_and_forgotten_with_them():
    def paid_by_runner(config):
        env = Ticker(config)
        env.length, env.pay = 100, float(config.worker_index)
        return env

    with small(paid_by_runner, num_env_runners=2).build() as algo:
        assert running(algo.train()) == (4, 15, 10)
        algo.reconfigure({"num_env_runners": 0})
        assert running(algo.train()) == (2, 0, 20)


def test_runners_count_by_their_episodes():
    merged = report_running([RunningEpisodes(1, 8.0, 4), RunningEpisodes(3, 0.0, 36)])
    assert list(merged.values()) == [4, 2, 10]


def test_running_episodes_of_a_vector_env():
    with small(lambda: gymnasium.make_vec("CartPole-v1", 3), train_batch_size=150).build() as algo:
        count, mean_return, mean_length = running(algo.train())
    assert count == 3
    assert 0 < mean_return == mean_length < 50


def test_plain_lines_show_the_running_episodes_and_the_time_left(capsys):
    def stop(*, result):
        result["done"] = result["training_iteration"] == 2

    with small(env_config={"length": 30}).callbacks(on_train_result=stop).build() as algo:
        algo.fit(seconds=7200)
    _, first, last = capsys.readouterr().out.splitlines()
    assert "running 2 episodes, so far with return 40.0 and length 20.0; none has ended" in first
    assert re.search(r"return 60.0 .* left (2:00:00|1:5\d:\d\d) .* length 10.0$", last)


def test_the_panel(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with small(env_config={"length": 30}).build() as algo:
        result = algo.fit(iterations=2, progress=False)
    result["diagnostics"] = [{"code": "no_reward", "message": "Policy '[red]' has none."}]
    with closing(LiveProgress("title")) as panel:
        panel.show(result, 0.5, 89.2)
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "return 60.0 in the latest finished episodes" in rows
    assert "running 2 episodes, so far with return 20.0 and length 10.0" in rows
    assert "left 0:01:30" in rows
    assert "no_reward Policy '[red]' has none." in rows


def reached(iterations, steps, seconds):
    return {
        "env_runners": {"episode_return_mean": float(iterations)},
        "training_iteration": iterations,
        "num_env_steps_sampled_lifetime": steps,
        "time_total_s": seconds,
    }


@pytest.mark.parametrize(
    ("limits", "left"),
    [
        ({"env_steps": 1000}, 14),
        ({"iterations": 5, "env_steps": 1000}, 4),
        ({"seconds": 60, "episode_return": 4}, 6),
        ({"env_steps": 250}, 0),
        ({"episode_return": 4}, None),
        ({}, None),
    ],
)
def test_the_time_left_goes_by_the_pace_and_the_nearest_limit(limits, left):
    first, now = reached(1, 100, 50.0), reached(3, 300, 54.0)
    assert StopCriteria(**limits).seconds_left(now, first) == left
    assert StopCriteria(**limits).seconds_left(first, first) is None
