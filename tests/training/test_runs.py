"""What `fit(out=)` keeps, and going on with it after a stop."""

import json
import signal

import numpy as np
import pytest

from rondo import Algorithm, AlgorithmConfig, CheckpointError, ConfigError, Policy
from tests.checkpoint.helpers import MANIFEST, Dial, contents, file_of
from tests.support import PPO
from tests.training.helpers import untimed

EACH = {"checkpoint_interval": 1}


def log_of(run):
    return [untimed(json.loads(line)) for line in (run / "metrics.jsonl").read_text().splitlines()]


def kept(run):
    return sorted(int(path.name) for path in (run / "checkpoints").glob("0*"))


def iteration_of(folder):
    return json.loads((folder / MANIFEST).read_text())["summary"]["training_iteration"]


def fit(algo, run, iterations):
    return algo.fit(iterations=iterations, out=run, progress=False)


@pytest.fixture
def run(start, tmp_path):
    fit(start(PPO, Dial, **EACH), tmp_path / "run", 3)
    return tmp_path / "run"


def test_the_last_few_and_the_best_are_kept_across_a_resume(start, tmp_path):
    def set_pay(algorithm):
        pay = [1, 2, 9, 3, 4, 5, 6, 7, 10, 0][algorithm.iteration]
        algorithm.foreach_env(lambda env: setattr(env, "pay", pay), evaluation=True)

    hook = {"callbacks_on_train_result": set_pay}
    own = {"evaluation_interval": 1, "evaluation_duration": 1, "env_config": {"length": 1}}
    algo = start(PPO, Dial, checkpoint_interval=2, num_checkpoints_to_keep=2, **own, **hook)
    fit(algo, tmp_path, 5)
    assert (kept(tmp_path), iteration_of(tmp_path / "best")) == ([4, 5], 3)
    with Algorithm.from_checkpoint(tmp_path, hook) as resumed:
        fit(resumed, tmp_path, 8)
        assert (kept(tmp_path), iteration_of(tmp_path / "best")) == ([6, 8], 3)
        fit(resumed, tmp_path, 9)
        assert iteration_of(tmp_path / "best") == 9
        best = Policy.from_checkpoint(tmp_path / "best").get_weights()
        np.testing.assert_equal(best, resumed.get_weights()["default_policy"])


def test_a_run_falls_back_aloud_and_its_log_repeats_and_misses_nothing(run, start, caplog):
    damaged = file_of(run / "checkpoints" / "000003", "training")
    damaged.write_bytes(b"")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"training_iteration": 4, "ti')
    with Algorithm.from_checkpoint(run) as resumed:
        assert resumed.iteration == 2
        assert damaged.name in caplog.text
        assert "000002" in caplog.text
        fit(resumed, run, 5)
    fit(start(PPO, Dial, **EACH), run.parent / "straight", 5)
    assert log_of(run) == log_of(run.parent / "straight")
    assert [line["training_iteration"] for line in log_of(run)] == [1, 2, 3, 4, 5]
    assert kept(run) == [3, 4, 5]


def test_a_run_with_no_sound_checkpoint(run):
    for folder in (run / "checkpoints").iterdir():
        file_of(folder, "policies", "arrays").unlink()
    with pytest.raises(CheckpointError, match=r"no sound checkpoint.*safetensors"):
        Algorithm.from_checkpoint(run)


def test_an_older_checkpoint_or_another_run_never_overwrites_a_run(run, start):
    before = contents(run)
    with Algorithm.from_checkpoint(run / "checkpoints" / "000001") as older:
        for algo in older, start(PPO, Dial):
            with pytest.raises(ConfigError, match="left as it is"):
                fit(algo, run, 4)
    assert contents(run) == before


def test_config_yaml_holds_the_values_in_force(run):
    with Algorithm.from_checkpoint(run, {"lr": 0.25, "env_config.extra": {1: (2, 3)}}) as algo:
        fit(algo, run, 4)
    config = AlgorithmConfig.from_yaml(run / "config.yaml")
    assert config == algo.config == AlgorithmConfig.from_checkpoint(run)
    assert (config.lr, config.env_config) == (0.25, {"extra": {1: (2, 3)}})
    assert log_of(run)[-1]["changes"]["lr"][1] == 0.25


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_in_mid_iteration_saves_it_whole(start, tmp_path, number, ending):
    def interrupt():
        if algo.iteration == 2 and not sent:
            sent.append(True)
            signal.raise_signal(number)

    sent, before = [], signal.signal(number, signal.default_int_handler)
    if number == signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)
    try:
        handler = signal.getsignal(number)
        algo = start(PPO, Dial, checkpoint_interval=100, callbacks_on_episode_end=interrupt)
        with pytest.raises(ending):
            fit(algo, tmp_path, 9)
        assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, before)
    assert (kept(tmp_path), len(log_of(tmp_path))) == ([3], 3)
    straight = start(PPO, Dial)
    straight.fit(iterations=4, progress=False)
    with Algorithm.from_checkpoint(tmp_path, {"callbacks_on_episode_end": None}) as resumed:
        fit(resumed, tmp_path, 4)
        np.testing.assert_equal(resumed.get_weights(), straight.get_weights())
