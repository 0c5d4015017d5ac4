"""Kills, full disks and a second Ctrl-C."""

import errno
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

from rondo import Algorithm, CheckpointError, ConfigError, RondoError
from tests.checkpoint.helpers import MANIFEST, Dial
from tests.support import PPO
from tests.training.folders import fit, kept, logged

RISING = {"evaluation_interval": 1, "evaluation_duration": 1, "env_config": {"length": 1}}


def raise_pay(algorithm):
    algorithm.foreach_env(lambda env: setattr(env, "pay", 1 + algorithm.iteration), evaluation=True)


def config():
    settings = {"checkpoint_interval": 2, "num_checkpoints_to_keep": 1, "compute": "torch"}
    return PPO.config(Dial, callbacks_on_train_result=raise_pay, **RISING, **settings)


def go_on(run, iterations):
    """Resume the run, or if it says so, train again."""
    try:
        algo = Algorithm.from_checkpoint(run, config=config())
    except CheckpointError:
        assert not list(run.rglob(MANIFEST))
        algo = config().build()
    with algo:
        fit(algo, run, iterations)


def debris(run):
    """The files that are neither the run's own nor named by a manifest."""
    names = "rondo-run.json .rondo-run.lock config.yaml metrics.jsonl metrics.abandoned.jsonl"
    found = []
    for path in filter(Path.is_file, run.rglob("*")):
        if path.parent == run:
            known = path.name in names.split() or path.name.startswith("events.")
        else:
            manifest = path.with_name(MANIFEST)
            known = manifest.exists() and path.name in MANIFEST + manifest.read_text()
        if not known:
            found.append(path)
    return found


def test_a_kill_at_any_moment_leaves_a_folder_that_goes_on(tmp_path, monkeypatch):
    run, moments = tmp_path / "run", {}
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def copying_first(change):
        def wrapper(*arguments, **keywords):
            files = tuple((path, path.stat().st_size) for path in sorted(run.rglob("*")))
            if run.exists() and files not in moments:
                moments[files] = shutil.copytree(run, tmp_path / str(len(moments)))
            return change(*arguments, **keywords)

        return wrapper

    with config().build() as algo, monkeypatch.context() as patch:
        for name in "replace", "unlink", "rmdir":
            patch.setattr(os, name, copying_first(getattr(os, name)))
        fit(algo, run, 3)
    assert len(moments) > 25
    for moment in moments.values():
        go_on(moment, 3)
        assert (logged(moment), kept(moment), debris(moment)) == ([1, 2, 3], [3], [])


def test_a_run_whose_checkpoints_were_deleted_is_not_started_over(tmp_path):
    go_on(tmp_path, 1)
    for name in "checkpoints", "best":
        shutil.rmtree(tmp_path / name)
    with pytest.raises(ConfigError, match="already holds a run"):
        go_on(tmp_path, 1)


@pytest.mark.parametrize("name", ["rondo-run", "config.yaml", "metrics", "events", "policies"])
def test_a_full_disk_is_an_error_and_the_run_goes_on_later(tmp_path, monkeypatch, name):
    def opening(path, mode="r", *arguments, **keywords):
        file = real(path, mode, *arguments, **keywords)
        if name in path.name and mode in ("ab", "wb", "xb") and algo.iteration >= first_full:
            with file:
                file.write(b'{"cut sh')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    real, first_full = Path.open, 0 if name == "config.yaml" else 3
    with config().build() as algo, monkeypatch.context() as patch:
        patch.setattr(Path, "open", opening)
        with pytest.raises(RondoError, match="No space"):
            fit(algo, tmp_path, 4)
    go_on(tmp_path, 4)
    assert (logged(tmp_path), debris(tmp_path)) == ([1, 2, 3, 4], [])


def test_a_second_ctrl_c_stops_at_once_and_leaves_no_gap(start, tmp_path):
    def interrupt(algorithm):
        assert set(threading.enumerate()) <= threads  # No thread can be left waiting.
        if algorithm.iteration == 2:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)

    algo = start(PPO, Dial, callbacks_on_train_result=interrupt, checkpoint_interval=1)
    threads = set(threading.enumerate())
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(algo, tmp_path, 3)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (logged(tmp_path), kept(tmp_path)) == ([1], [1])
    fit(algo, tmp_path, 3)
    assert logged(tmp_path) == [1, 2, 3]
