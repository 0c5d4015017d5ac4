"""One writer at a time, and readers beside it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rondo import Algorithm, ConfigError, Policy
from rondo.checkpoint import snapshots
from rondo.checkpoint.locating import open_checkpoint
from rondo.checkpoint.run_lock import locked
from rondo.checkpoint.store import delete_checkpoint
from rondo.cli import app
from rondo.cli.opening import opened
from tests.checkpoints.helpers import Dial, contents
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


@pytest.mark.parametrize("same_disk", [True, False])
def test_what_was_opened_outlasts_pruning_and_replacing(start, tmp_path, monkeypatch, same_disk):
    def read(algorithm):
        algorithm.reconfigure({"env_config.pay": algorithm.iteration + 1})  # So best/ is replaced.
        weights[algorithm.iteration] = algorithm.get_weights()
        if algorithm.iteration == 2:
            readers.extend([open_checkpoint(tmp_path), open_checkpoint(tmp_path / "best", False)])
            readers.append(open_checkpoint(tmp_path / "checkpoints/000001", thorough=False))

    def refuse(*paths):
        raise OSError("Invalid cross-device link")

    if not same_disk:
        monkeypatch.setattr(os, "link", refuse)
    readers, weights, quiet = [], {}, {"callbacks_on_train_result": None}
    fit(start(DQN, Dial, callbacks_on_train_result=read, **EACH), tmp_path, 3)
    assert kept(tmp_path) == [3]
    assert "replay" in readers[0]
    with Algorithm.from_checkpoint(readers[0], quiet) as algo:
        np.testing.assert_equal(algo.get_weights(), weights[1])
    for reader in readers[1:]:
        with opened(reader, quiet, trusted=False) as algo:
            np.testing.assert_equal(algo.get_weights(), weights[1])
    copy = Path(readers[0].path_of("config")).parent
    del reader, readers[:]
    assert not copy.exists()


@pytest.mark.parametrize("name", ["", "best"])
def test_a_save_in_the_middle_of_opening(start, tmp_path, monkeypatch, caplog, name):
    def copy_after_a_save(*arguments, **keywords):
        monkeypatch.undo()
        algo.train()
        algo.save(tmp_path / (name or "checkpoints/000002"))
        delete_checkpoint(tmp_path / "checkpoints/000001")
        snapshots._copy(*arguments, **keywords)

    fit(algo := start(PPO, Dial, **EACH), tmp_path, 1)
    monkeypatch.setattr(snapshots, "_copy", copy_after_a_save)
    with locked(tmp_path):
        policy = Policy.from_checkpoint(tmp_path / name)
    assert algo.iteration == 2
    np.testing.assert_equal(policy.get_weights(), algo.get_weights()["default_policy"])
    assert not caplog.text
