"""Custom metrics: gaps, running figures, items and pictures."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from rondo import Algorithm, ConfigError
from rondo.reporting.custom_metrics import MetricsLogger
from rondo.reporting.metrics import EpisodeMetrics
from tests.training.helpers import small


def figures(iterations, key="k", **options):
    metrics, logger, shown = EpisodeMetrics(10), MetricsLogger(), []
    for values in iterations:
        for value in values:
            logger.log_value(key, value, **options)
        metrics.add([], [logger.take()])
        shown.append(metrics.report()[key])
        metrics.set_state(json.loads(json.dumps(metrics.get_state(), allow_nan=False)))
    return shown


@pytest.mark.parametrize("gap", [math.nan, -math.inf, np.float32("inf"), torch.tensor(math.nan)])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [None, 2, 2, 7]),
        ({"reduce": "sum"}, [None, 4, 0, 7]),
        ({"reduce": "min"}, [None, 1, 1, 7]),
        ({"window": 2}, [None, 2, 2, 5]),
    ],
)
def test_a_value_that_is_not_finite_is_left_out(gap, options, expected):
    assert figures([[gap], [1, gap, 3], [gap], [gap, 7]], **options) == expected


def test_each_key_is_warned_of_once(caplog):
    figures([[math.nan, math.nan], [math.nan]], key="seldom")
    assert caplog.text.count("log_value('seldom') was given NaN or infinity") == 1


def log_gaps(metrics_logger, env_index):
    metrics_logger.log_value("never", math.nan)
    metrics_logger.log_value("sometimes", math.nan if env_index else 3.0, window=5)


def add_gap(result):
    result["added"] = math.nan


def test_a_run_with_such_metrics_is_logged_and_reopens(tmp_path):
    config = small().callbacks(on_episode_end=log_gaps, on_train_result=add_gap)
    with config.build() as algo:
        algo.fit(iterations=2, out=tmp_path / "run", progress=False)
    with Algorithm.from_checkpoint(tmp_path / "run", trusted=True) as algo:
        metrics = algo.train()["env_runners"]
    assert (metrics["never"], metrics["sometimes"]) == (None, 3.0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ema_coeff": 0.5}, [6, 6, 4]),
        ({"reduce": "ema"}, [4.04, 4.04, pytest.approx(4.0196)]),
        ({"reduce": "lifetime_sum"}, [12, 12, 14]),
    ],
)
def test_a_running_figure_goes_on_across_iterations_and_saves(options, expected):
    assert figures([[4, 8], [], [2]], **options) == expected


def test_items_and_series_come_from_all_runners_and_last_one_iteration_or_a_window():
    metrics, runners, frame = EpisodeMetrics(10), [MetricsLogger(), MetricsLogger()], np.zeros(1)
    for number, logger in enumerate(runners):
        for step in 0, 1:
            frame[0] = 10 * number + step  # An env may reuse its array.
            logger.log_dict({"last": frame, "in": {"words": f"n{number}"}}, key="a", reduce="item")
            logger.log_value("all", np.float32(frame[0]), reduce="item_series")
            logger.log_value("latest", frame[0], reduce=None, window=3)
    metrics.add([], [logger.take() for logger in runners])
    frame[0], first, second = -1, metrics.report(), metrics.report()
    assert first["a"] == {"last": [11], "in": {"words": "n1"}} and first["all"] == [0, 1, 10, 11]
    assert first["latest"] == second["latest"] == [1, 10, 11] and not {"a", "all"} & second.keys()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"value": [1, 2]}, "reduce='item'"),
        ({"reduce": "ema", "window": 5}, "has no window"),
        ({"reduce": "max", "ema_coeff": 0.1}, "needs reduce='ema'"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, cause):
    with pytest.raises(ConfigError, match=cause):
        MetricsLogger().log_value(**{"key": "k", "value": 1, **options})


def test_logged_pictures_become_files_and_tensorboard_images(tmp_path):
    frame = np.arange(5 * 6 * 3, dtype=np.uint8).reshape(5, 6, 3)
    video = np.stack([frame, 255 - frame]).transpose(0, 3, 1, 2)[None]

    def log(metrics_logger):
        logged = {"../view": frame, "film": video, "grey": frame[..., :1] / 255, "table": np.eye(2)}
        metrics_logger.log_dict(logged | {"view": 255 - frame.astype(int)}, reduce="item")

    with small(callbacks_on_train_result=log).build() as algo:
        assert (algo.fit(iterations=1, out=tmp_path, progress=False)["../view"] == frame).all()
    line = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert (line["../view"], line["table"]) == ("images/000001/view.png", [[1, 0], [0, 1]])
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / line["../view"])), frame)
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / line["grey"])), frame[..., 0])
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / line["view"])), 255 - frame)
    with Image.open(tmp_path / line["film"]) as film:
        assert (film.n_frames, film.size) == (2, (6, 5))
    events = next(tmp_path.glob("events.*")).read_bytes()
    assert (tmp_path / line["film"]).read_bytes() in events
