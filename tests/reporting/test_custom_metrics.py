"""Custom metrics that are NaN or infinite."""

import json
import math

import numpy as np
import pytest
import torch

from rondo import Algorithm
from rondo.reporting.metrics import EpisodeMetrics, MetricsLogger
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
