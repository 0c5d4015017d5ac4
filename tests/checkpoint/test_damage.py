"""Kills, full disks and damaged files lose nothing, or are named."""

import errno
import io
import itertools
import json
import os
import re
import shutil
import signal
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from rondo import Algorithm, CheckpointError, Policy
from tests.checkpoint.helpers import MANIFEST, Dial, contents, edit, file_of, reseal, saved_run
from tests.support import DQN

FILE_CALLS = {"open", "write", "flush", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return saved_run(tmp_path_factory.mktemp("original"), recipe=DQN)


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "copy"))


def at_file_call(number, act):
    """Call `act(name)` just before that call to the file system, counted from now."""
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in FILE_CALLS and next(calls) == number:
            act(function.__name__)

    sys.setprofile(watch)


def is_killed_at(number, work):
    if (child := os.fork()) == 0:
        try:
            at_file_call(number, lambda name: os.kill(os.getpid(), signal.SIGKILL))
            work()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("overwrites", [True, False])
def test_a_kill_at_any_point_leaves_the_old_checkpoint_or_the_new(start, tmp_path, overwrites):
    algo, reader, run = start(DQN, Dial), start(DQN, Dial), tmp_path / "run"
    algo.train()
    algo.save(tmp_path / "old" / "checkpoints" / "000001")
    states = {1: algo.get_state()}
    algo.train()
    states[2], found = algo.get_state(), []
    target = run / "checkpoints" / ("000001" if overwrites else "000002")
    for number in itertools.count(step=1 if overwrites else 4):
        shutil.copytree(tmp_path / "old", run)
        killed = is_killed_at(number, lambda: algo.save(target))
        reader.restore(run)
        found.append(reader.iteration)
        for part in "policies", "learners":
            np.testing.assert_equal(reader.get_state()[part], states[reader.iteration][part])
        algo.save(target)  # What the kill left is no obstacle, and is cleared away.
        assert len(list(target.iterdir())) == 8
        shutil.rmtree(run)
        if not killed:
            break
    assert found == sorted(found)
    assert found.count(1) >= (20 if overwrites else 5)
    assert found.count(2) >= (5 if overwrites else 1)


def test_a_disk_that_fills_at_any_point_leaves_the_old_checkpoint(start, folder, monkeypatch):
    class Filling(io.FileIO):
        def write(self, content):
            if next(writes) >= room:
                super().write(content[: len(content) // 2])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    algo, before = start(DQN, Dial), contents(folder)
    algo.train()
    for room in range(8):  # noqa: B007
        writes = itertools.count()
        with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="No space left"):
            patch.setattr(Path, "open", lambda path, mode: Filling(path, mode))
            algo.save(folder)
        assert contents(folder) == before


def test_saving_never_deletes_what_is_not_a_checkpoint(start, folder):
    algo, mine = start(DQN, Dial), folder.parent / "thesis.txt"
    mine.write_text("mine"), (folder / "notes.json").write_text("mine")
    before = contents(folder.parent)
    for target in folder.parent, mine, mine / "below", "", 7:
        for save in algo.save, algo.get_policy().save:
            with pytest.raises(CheckpointError):
                save(target)
    assert contents(folder.parent) == before
    algo.save(folder)
    assert (folder / "notes.json").read_text() == "mine"


def flipped(content, share):
    place = int(share * (len(content) - 1))
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def test_every_file_flipped_cut_or_missing_is_named(folder):
    files = contents(folder)
    assert len(files) == 8
    for path, content in files.items():
        flips = [flipped(content, share) for share in np.linspace(0, 1, 25)]
        for damaged in *flips, content[:-1], b"", content + b"x", None:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            readers = [Algorithm] if path.name.startswith("replay") else [Algorithm, Policy]
            for reader in readers:
                with pytest.raises(CheckpointError, match=re.escape(path.name)):
                    reader.from_checkpoint(folder)
        path.write_bytes(content)
    Algorithm.from_checkpoint(folder).stop()


def test_a_newer_format(folder):
    reseal(folder, lambda manifest: manifest.update(format_version=3))
    with pytest.raises(CheckpointError, match=rf"{MANIFEST} has format version 3.*Upgrade"):
        Algorithm.from_checkpoint(folder)


def test_a_manifest_cannot_name_a_file_outside_its_folder(folder):
    name = Path(shutil.copy(file_of(folder, "config"), folder.parent)).name
    reseal(folder, lambda manifest: manifest["parts"]["config"]["data"].update(file=f"../{name}"))
    with pytest.raises(CheckpointError, match=MANIFEST):
        Algorithm.from_checkpoint(folder)


@pytest.mark.parametrize("part", ["config", "policies", "training", "replay"])
def test_sound_checksums_on_nonsense(folder, part):
    edit(folder, part, lambda data: data.clear())
    with pytest.raises(CheckpointError):
        Algorithm.from_checkpoint(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(iteration="3"), "iteration is not a number"),
        (lambda data: data["learners"][0].update(num_updates=None), "num_updates is not a number"),
        (lambda data: data["learners"][0]["optimisers"][0].update(steps="2"), "steps is not a"),
        (lambda data: data["loop"]["undelivered"].update(default_policy="x"), "is not a number"),
        (lambda data: data["loop"]["episodes"]["episodes"].append([1, {"a": "x"}, {}]), "score"),
        (lambda data: data["runners"][0]["replay"].update(steps=10**5), "unfinished episode"),
        (lambda data: data.update(x=json.loads("[" * 300 + "]" * 300)), "256 levels"),
    ],
)
def test_state_that_no_run_could_have(folder, change, message):
    edit(folder, "training", change)
    with pytest.raises(CheckpointError, match=message):
        Algorithm.from_checkpoint(folder)


def test_an_array_declared_larger_than_its_file(folder):
    size = 2**40
    header = json.dumps({"0": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    path = file_of(folder, "policies", "arrays")
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    reseal(folder)
    with pytest.raises(CheckpointError, match=path.name):
        Policy.from_checkpoint(folder)


HUGE = {"fcnet_hiddens": [2**20, 2**20]}


@pytest.mark.parametrize(
    ("reader", "part", "change"),
    [
        (Policy, "policies", lambda data: data[0]["settings"]["model_config"].update(HUGE)),
        (Policy, "policies", lambda d: d[0]["observation_space"]["$space"].update(shape=[2**40])),
        (Policy, "policies", lambda d: d[0]["network_action_space"]["$space"].update(n=2**40)),
        (Algorithm, "config", lambda data: data["model_config"].update(HUGE)),
        (Algorithm, "config", lambda data: data.update(num_envs_per_env_runner=1000)),
        (Algorithm, "config", lambda data: data.update(evaluation_num_env_runners=10**6)),
        (Algorithm, "config", lambda data: data.update(policies={"a": {}, "b": {}})),
        (Algorithm, "config", lambda d: d["model_config"].update(conv_filters=[[1, 2**20, 1]])),
    ],
    ids=[
        *("policy-network", "observations", "actions", "run-network", "envs"),
        *("evaluation-runners", "policies", "kernels"),
    ],
)
def test_declared_sizes_are_checked_against_the_files(folder, reader, part, change):
    edit(folder, part, change)
    with pytest.raises(CheckpointError):
        reader.from_checkpoint(folder)
