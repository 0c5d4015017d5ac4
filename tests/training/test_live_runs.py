"""One writer at a time, and readers beside it."""

import subprocess
import sys

import numpy as np
import pytest

from rondo import Algorithm, ConfigError
from rondo.checkpoint import locating
from rondo.checkpoint.locating import open_checkpoint
from rondo.checkpoint.run_lock import locked
from rondo.checkpoint.store import delete_checkpoint
from rondo.cli import app
from rondo.cli.opening import opened
from tests.checkpoint.helpers import Dial, contents
from tests.support import DQN, PPO
from tests.training.folders import fit, kept, logged

EACH = {"checkpoint_interval": 1, "num_checkpoints_to_keep": 1}
HOLDER = """
import sys, filelock
with filelock.FileLock(sys.argv[1]):
    print(flush=True)
    input()
"""


def test_a_second_writer_is_refused(start, tmp_path):
    def intrude(algorithm):
        if algorithm.iteration == 2:
            before = contents(tmp_path)
            with (
                Algorithm.from_checkpoint(tmp_path, {"callbacks_on_train_result": None}) as second,
                pytest.raises(ConfigError, match="still training"),
            ):
                fit(second, tmp_path, 1)
            assert contents(tmp_path) == before

    fit(start(PPO, Dial, callbacks_on_train_result=intrude, **EACH), tmp_path, 3)
    assert logged(tmp_path) == [1, 2, 3]


def test_a_kill_releases_the_lock(start, tmp_path):
    fit(start(PPO, Dial), tmp_path, 1)
    resume = ["resume", str(tmp_path), "--stop-iterations", "2"]
    command = [sys.executable, "-c", HOLDER, tmp_path / ".rondo-run.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(ConfigError, match="still training"):
            app(resume, standalone_mode=False)
        holder.kill()
    app(resume, standalone_mode=False)
    assert logged(tmp_path) == [1, 2]


def test_what_was_opened_outlasts_pruning_and_replacing(start, tmp_path):
    def read(algorithm):
        algorithm.reconfigure({"env_config.pay": algorithm.iteration + 1})  # So best/ is replaced.
        weights[algorithm.iteration] = algorithm.get_weights()
        if algorithm.iteration == 2:
            readers.extend([open_checkpoint(tmp_path), open_checkpoint(tmp_path / "best", False)])
            readers.append(open_checkpoint(tmp_path / "checkpoints/000001", thorough=False))

    readers, weights, quiet = [], {}, {"callbacks_on_train_result": None}
    fit(start(DQN, Dial, callbacks_on_train_result=read, **EACH), tmp_path, 3)
    assert kept(tmp_path) == [3]
    assert "replay" in readers[0]
    with Algorithm.from_checkpoint(readers[0], quiet) as algo:
        np.testing.assert_equal(algo.get_weights(), weights[1])
    for reader in readers[1:]:
        with opened(reader, quiet, trusted=False) as algo:
            np.testing.assert_equal(algo.get_weights(), weights[1])


def test_pruning_between_listing_and_opening(start, tmp_path, monkeypatch, caplog):
    def open_after_a_save(*arguments):
        monkeypatch.undo()
        algo.train()
        algo.save(tmp_path / "checkpoints/000002")
        delete_checkpoint(tmp_path / "checkpoints/000001")
        (tmp_path / "checkpoints/000003").mkdir()  # The next save has begun.
        return locating.Checkpoint(*arguments)

    fit(algo := start(PPO, Dial, **EACH), tmp_path, 1)
    monkeypatch.setattr(locating, "Checkpoint", open_after_a_save)
    with locked(tmp_path):
        checkpoint = locating._open(tmp_path, thorough=True)
    assert checkpoint.summary["training_iteration"] == 2
    assert not caplog.text
