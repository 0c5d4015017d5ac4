"""What `fit(out=)` writes."""

import json
import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from rondo import AlgorithmConfig, ConfigError
from tests.training.helpers import small


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def events(folder):
    for path in folder.glob("events.out.tfevents.*"):
        data = path.read_bytes()
        while data:  # A record is a length, its checksum, an event, and its checksum.
            (length,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_a_run_is_logged_over_several_calls_and_its_config_repeats_it(tmp_path):
    out = tmp_path / "runs" / "a"
    with small(seed=None, env_config={"pay": 3.0, 1: (2, 3)}).build() as algo:
        algo.fit(iterations=1, out=out)
        result = algo.fit(iterations=3, out=str(out))
    assert [line["training_iteration"] for line in logged(out)] == [1, 2, 3]
    assert logged(out)[-1] | {"stop_reason": "iterations"} == result
    curve = [
        (event.step, value.simple_value)
        for event in events(out)
        for value in event.summary.value
        if value.tag == "env_runners/episode_return_mean"
    ]
    assert sorted(curve) == [(40, 15), (80, 15), (120, 15)]

    config = AlgorithmConfig.from_yaml(out / "config.yaml")
    assert config == algo.config
    with config.build() as again:
        again.fit(iterations=3)
    np.testing.assert_equal(again.get_weights(), algo.get_weights())


@pytest.mark.parametrize("existing", ["run/config.yaml", "run/metrics.jsonl", "run"])
def test_nothing_is_overwritten(tmp_path, existing):
    path = tmp_path / existing
    path.parent.mkdir(exist_ok=True)
    path.write_text("precious")
    with small().build() as algo:
        with pytest.raises(ConfigError, match=r"already holds a run|Cannot write"):
            algo.fit(iterations=1, out=tmp_path / "run")
        assert algo.iteration == 0
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["precious"]


def test_the_log_stays_json_and_survives_an_interruption(tmp_path):
    def add(result):
        result.update(array=np.arange(2), nan=np.float32("nan"), keyed={(1, 2): np.int8(3)})
        if result["training_iteration"] == 2:
            raise KeyboardInterrupt

    with small().callbacks(on_train_result=add).build() as algo, pytest.raises(KeyboardInterrupt):
        algo.fit(out=tmp_path)
    (line,) = logged(tmp_path)
    assert (line["array"], line["nan"], line["keyed"]) == ([0, 1], None, {"(1, 2)": 3})
    assert max(event.step for event in events(tmp_path)) == 40


def test_iterations_of_your_own_reach_the_log_of_the_run_that_they_continue(tmp_path):
    with small().build() as algo:
        algo.fit(iterations=1, out=tmp_path)
        own = [algo.train() for _ in range(3)]
        algo.fit(iterations=5, out=tmp_path)
        for _ in range(3):  # These are given up.
            algo.train()
        algo.restore(tmp_path)
        own += [algo.train() for _ in range(2)]
        algo.fit(iterations=8, out=tmp_path)
    lines = logged(tmp_path)
    assert [line["training_iteration"] for line in lines] == list(range(1, 9))
    assert lines[1:4] + lines[5:7] == own
