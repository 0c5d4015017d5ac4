"""A checkpoint is only ever data, however it was damaged or crafted."""

import base64
import io
import pickle
import random
import shutil
import tracemalloc
import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from rondo.errors import CheckpointError, RondoError
from rondo.interop.importing import import_rllib
from rondo.interop.importing.pickles import Stub, as_array, unpickle
from rondo.interop.importing.spaces import space_of
from tests.interop.importing.helpers import (
    CONSTRUCTOR,
    FILTER,
    FIXTURES,
    MODULE,
    WEIGHTS,
    arguments,
    copy_of,
    editing,
    stub_of,
)

PENDULUM = "ppo-pendulum-meanstd"
FILES = sorted(
    str(path.relative_to(FIXTURES / PENDULUM))
    for path in (FIXTURES / PENDULUM).rglob("*.pkl")
    if path.parent.name != "env_runner"  # Only DQN needs its count of steps.
)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def source(tmp_path):
    return copy_of(PENDULUM, tmp_path)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_plain_data_is_read_as_pickle_reads_it(protocol):
    plain = {"a": [1, -(2**70), 0.5, None, True], 3: ((), (1,), (1, 2, 3, 4)), None: b"x" * 300}
    plain["again"] = plain["a"]
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i4"), np.array([True])]
    read = unpickle(pickle.dumps([plain, OrderedDict(b=np.float32(2)), arrays], protocol))
    assert read[:2] == [plain, {"b": 2.0}]
    for stub, array in zip(read[2], arrays, strict=True):
        np.testing.assert_array_equal(as_array(stub), array)


@pytest.mark.parametrize("file", FILES)
def test_code_is_never_run(source, tmp_path, file):
    sign = tmp_path / "ran"
    (source / file).write_bytes(pickle.dumps(Touches(sign)))
    with pytest.raises(CheckpointError, match="damaged"):
        import_rllib(source, tmp_path / "out")
    assert not sign.exists()
    pickle.loads((source / file).read_bytes())
    assert sign.exists()  # So the file really was one that runs code.


def test_code_in_a_setting_that_acting_does_not_need_is_passed_over(source, tmp_path):
    with editing(source / CONSTRUCTOR) as saved:
        touch = Stub("builtins", "open", (str(tmp_path / "ran"), "w"))
        saved["ctor_args_and_kwargs"][0][0]["callbacks_class"] = touch
    assert list(import_rllib(source, tmp_path / "out")) == ["default_policy"]
    assert not (tmp_path / "ran").exists()


def packed(content):
    return base64.b64encode(zlib.compress(content)).decode()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def assert_refused_cheaply(source, tmp_path, file):
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match="damaged") as raised:
            import_rllib(source, tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
    assert str(source / file) in str(raised.value) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("fault", ["objects", "bomb", "shape", "nan"])
def test_a_crafted_statistic_is_refused(source, tmp_path, fault):
    content = {
        "objects": lambda: npy(np.array([Touches(tmp_path / "ran")] * 3)),
        "bomb": lambda: npy(np.zeros(3)) + bytes(2**24),
        "shape": lambda: npy(np.zeros(4)),
        "nan": lambda: npy(np.full(3, np.nan)),
    }[fault]()
    with editing(source / FILTER) as state:
        state[None]["running_stats"][0]["mean_array"] = packed(content)
    assert_refused_cheaply(source, tmp_path, FILTER)


@pytest.mark.parametrize("fault", ["objects", "huge", "shape", "nan", "missing"])
def test_a_crafted_weight_is_refused(source, tmp_path, fault):
    with editing(source / WEIGHTS) as state:
        state["pi.net.mlp.0.bias"] = {
            "objects": stub_of(np.array([Touches(tmp_path / "ran")] * 2)),
            "huge": Stub("numpy", "ndarray", ((2**40,),)),
            "shape": stub_of(np.zeros(3, np.float32)),
            "nan": stub_of(np.full(2, np.nan, np.float32)),
            "missing": None,
        }[fault]
    assert_refused_cheaply(source, tmp_path, WEIGHTS)


@pytest.mark.parametrize(
    "content",
    [
        pickle.BYTEARRAY8 + (2**40).to_bytes(8, "little") + pickle.STOP,
        pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f" + pickle.STOP,
        # A dict whose key is 60 tuples, each holding the one before it twice.
        b"})" + b"q\0h\0\x86" * 60 + b"Ns.",
        pickle.EXT1 + b"\1" + pickle.STOP,
    ],
    ids=["length", "memo", "hash", "extension"],
)
def test_crafted_opcodes_cost_nothing(source, tmp_path, content):
    (source / MODULE).write_bytes(content)
    assert_refused_cheaply(source, tmp_path, MODULE)


def test_a_space_cannot_be_blown_up(source, tmp_path):
    with editing(source / MODULE) as saved:
        arguments(saved)["action_space"] = stub_of(spaces.Discrete(2**40))
    assert_refused_cheaply(source, tmp_path, MODULE)
    space = stub_of(spaces.Discrete(2))
    for _ in range(60):
        space = Stub("gymnasium.spaces.tuple", "Tuple", (), {"spaces": (space, space)})
    with pytest.raises(ValueError, match="far too large"):
        space_of(space)


@pytest.mark.parametrize("file", FILES)
def test_a_missing_or_cut_file_is_named(source, tmp_path, file):
    path = source / file
    path.write_bytes(path.read_bytes()[:-40])
    for fault in "damaged", "missing":
        with pytest.raises(CheckpointError, match=fault) as raised:
            import_rllib(source, tmp_path / "out")
        assert str(path) in str(raised.value)
        path.unlink(missing_ok=True)


def test_random_damage_raises_only_rondos_errors(source, tmp_path):
    draw, refused = random.Random(0), 0
    for file in FILES * 6:
        path = source / file
        sound = path.read_bytes()
        place = draw.randrange(len(sound))
        path.write_bytes(sound[:place] + draw.randbytes(2) + sound[place + 2 :])
        try:
            import_rllib(source, tmp_path / "out")
            shutil.rmtree(tmp_path / "out")
        except RondoError:
            refused += 1
        path.write_bytes(sound)
    assert refused >= 10
