"""Checkpoints and policies at URLs."""
# ruff: noqa: F811

import os
import pickle
import secrets
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest

from rondo import Algorithm, Policy, PolicySpec
from rondo.checkpoint.paths import StorageError, Url, as_location
from rondo.checkpoint.store import (
    MANIFEST,
    Checkpoint,
    delete_checkpoint,
    remove_leftovers,
    write_checkpoint,
)
from rondo.errors import CheckpointError
from tests.checkpoint.helpers import Dial, future
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import DQN


@pytest.fixture(params=["s3", "memory"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_s3 = request.param == "s3"
    yield request.getfixturevalue("s3") if on_s3 else f"memory://{secrets.token_hex(4)}"
    assert not os.listdir(tmp_path)


def write(folder, value):
    write_checkpoint(
        folder, "policy", {}, {"policies": ([{"id": str(value)}], {"0": np.full(3, value)})}
    )


def value_in(folder):
    checkpoint = Checkpoint(folder)
    value = int(checkpoint.data("policies")[0]["id"])
    assert checkpoint.arrays("policies")["0"].tolist() == [value] * 3
    return value


def test_a_checkpoint_is_written_replaced_and_deleted(root):
    folder = as_location(f"{root}/a/b/")
    assert str(folder) == f"{root}/a/b"
    assert folder == as_location(Path(f"{root}/a/b")) == pickle.loads(pickle.dumps(folder))
    write(folder, 1)
    write(folder, 2)
    assert value_in(folder) == 2
    assert len(list(folder.iterdir())) == 3
    (folder / "notes.txt").write_bytes(b"mine")
    delete_checkpoint(folder)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    with pytest.raises(CheckpointError, match="holds other things"):
        write(folder, 3)


@pytest.mark.parametrize("acted", [False, True])
@pytest.mark.parametrize("method", ["open", "mv"])
def test_a_lost_connection_leaves_a_whole_checkpoint(root, monkeypatch, method, acted):
    folder = as_location(f"{root}/checkpoint")
    write(folder, 1)
    real = getattr(folder.filesystem, method)

    def fail(*arguments):
        if acted and (file := real(*arguments)) is not None:
            file.close()
        raise RuntimeError("connection lost")

    with monkeypatch.context() as patch:
        patch.setattr(folder.filesystem, method, fail)
        with pytest.raises(CheckpointError, match=r"Cannot save to .*connection lost"):
            write(folder, 2)
    assert value_in(folder) == (2 if acted and method == "mv" else 1)
    (folder / f"replay-{'0' * 16}.json").write_bytes(b"left by a kill")
    remove_leftovers(folder)
    assert len(list(folder.iterdir())) == 3
    assert value_in(folder) in (1, 2)


def test_a_store_that_fails_is_not_taken_for_damage(root, monkeypatch):
    folder = as_location(f"{root}/checkpoint")
    write(folder, 1)
    (folder / MANIFEST).write_bytes(b"{")
    with pytest.raises(CheckpointError, match="damaged"):
        Checkpoint(folder)
    monkeypatch.setattr(folder.filesystem, "info", lambda path: 1 / 0)
    with pytest.raises(StorageError, match=f"Cannot use {root}"):
        Checkpoint(folder)


def test_a_mistyped_bucket_is_not_made(s3):
    with pytest.raises(CheckpointError, match="bucket does not exist"):
        write(as_location(f"{s3}-typo/checkpoint"), 1)
    assert not as_location(f"{s3}-typo").exists()


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(CheckpointError, match="needs gcsfs"):
        as_location("gs://bucket/x")
    with pytest.raises(CheckpointError, match="Protocol not known: s4"):
        as_location("s4://bucket/x")


def test_local_paths_stay_local_and_need_no_fsspec(tmp_path, monkeypatch):
    assert as_location(tmp_path.as_uri()) == as_location(Path(tmp_path.as_uri())) == tmp_path
    assert as_location("notes:/x") == Path("notes:/x").absolute()
    assert as_location(as_location("./s3:/x")) == Path("s3:/x").absolute()
    assert isinstance(as_location("memory://x"), Url)
    monkeypatch.setitem(sys.modules, fsspec.__name__, None)
    write(as_location(str(tmp_path)), 1)
    assert value_in(tmp_path) == 1


def test_a_run_and_its_policy_go_on_from_a_url(root, start):
    algo = start(DQN, Dial)
    algo.train()
    assert algo.save(f"{root}/run") == f"{root}/run"
    url, weights = algo.get_policy().save(f"{root}/policy"), algo.get_policy().get_weights()
    with Algorithm.from_checkpoint(f"{root}/run") as restored:
        np.testing.assert_equal(future(restored), future(algo))
    np.testing.assert_equal(Policy.from_checkpoint(url).get_weights(), weights)

    heir = start(DQN, Dial, policies={"heir": PolicySpec(checkpoint=url)})
    heir.save(f"{root}/heir")
    with Algorithm.from_checkpoint(f"{root}/heir") as restored:
        np.testing.assert_equal(restored.get_policy("heir").get_weights(), weights)
