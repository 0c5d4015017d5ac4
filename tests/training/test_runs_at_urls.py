"""Run folders on an S3 server, and on fsspec's filesystem in memory."""

import json
import secrets
from pathlib import Path

import numpy as np
import pytest

from rondo import Algorithm, ConfigError
from rondo.checkpoint import run_lock
from rondo.checkpoint.paths import as_location
from rondo.cli import app
from rondo.reporting.report.runs import read_runs
from tests.checkpoint.helpers import Dial
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import PPO
from tests.training.folders import best_iteration, fit, kept, logged

EACH = {"checkpoint_interval": 1, "num_checkpoints_to_keep": 1}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield f"memory://{secrets.token_hex(4)}/run"
    assert not list(tmp_path.iterdir())


def rondo(line):
    app(line.split(), standalone_mode=False)


@pytest.mark.long
def test_the_commands_on_s3(s3, tmp_path, monkeypatch, capsys):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    run, small = f"{s3}/run", "--set train_batch_size=64 --set num_checkpoints_to_keep=1"
    train = f"train CartPole-v1 {small} --set env_config.max_episode_steps=2 --out {run}"
    rondo(f"{train} --stop-iterations 1")
    rondo(f"resume {run} --stop-iterations 2")
    assert capsys.readouterr().out.endswith(f"The run is in {run}\n")
    assert (logged(run), kept(run), best_iteration(run)) == ([1, 2], [2], 1)
    rondo(f"evaluate {run}/best --episodes 1 --json --sweep max_episode_steps=3")
    assert json.loads(capsys.readouterr().out)[0]["episode_returns"] == [3]
    (read,) = read_runs([s3])
    assert (read.name, read.iterations, read.settings["env"]) == ("run", 2, "CartPole-v1")
    assert read.sweeps[0].checkpoint == "best"
    assert sum(path.name.startswith("events.") for path in as_location(run).iterdir()) == 2
    with pytest.raises(ConfigError, match="already holds a run"):
        rondo(train)
    assert not list(Path().iterdir())


def test_importing_from_a_url_says_to_download(run):
    with pytest.raises(ConfigError, match="Download memory://"):
        rondo(f"import {run} --out policies")


def test_a_damaged_or_unfinished_checkpoint_is_cleared_away(start, run):
    straight = start(PPO, Dial, checkpoint_interval=1)
    fit(straight, run, 3)
    checkpoints = as_location(run) / "checkpoints"
    (checkpoints / "000002/rondo-checkpoint.json").unlink()
    (checkpoints / "000003/rondo-checkpoint.json").write_bytes(b"{")
    with Algorithm.from_checkpoint(run) as algo:
        fit(algo, run, 3)
        np.testing.assert_equal(algo.get_weights(), straight.get_weights())
    assert (logged(run), kept(run)) == ([1, 2, 3], [1, 2, 3])
    assert [path.name[:14] for path in checkpoints.iterdir()][-1] == "damaged-000003"


def test_a_writer_here_is_refused_and_one_elsewhere_takes_over(start, run, monkeypatch):
    def intrude(algorithm):
        if algorithm.iteration == 2:
            with Algorithm.from_checkpoint(run, {"callbacks_on_train_result": None}) as second:
                with pytest.raises(ConfigError, match="still training"):
                    fit(second, run, 3)
                elsewhere = run_lock._lock_file(as_location(f"{run}-elsewhere"))
                monkeypatch.setattr(run_lock, "_lock_file", lambda run: elsewhere)
                fit(second, run, 3)

    with pytest.raises(ConfigError, match="Another writer has taken"):
        fit(start(PPO, Dial, callbacks_on_train_result=intrude, **EACH), run, 5)
    assert (logged(run), kept(run)) == ([1, 2, 3], [3])


@pytest.mark.parametrize(
    "line", ["report {0} --out {0}/r", "evaluate {0} --video {0}.gif", "record {0} --out {0}/d"]
)
def test_what_must_be_local_says_so(start, run, line):
    fit(start(PPO, Dial), run, 1)
    with pytest.raises(ConfigError, match="Give a local path"):
        rondo(line.format(run))
