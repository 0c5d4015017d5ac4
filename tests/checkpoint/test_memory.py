"""A replay is saved and restored in pieces, and a failed restore still leaves it as it was."""

import io
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

from rondo import Callback
from rondo.algorithms import DQNLearner
from rondo.checkpoint import store
from rondo.checkpoint.store import Checkpoint
from rondo.checkpoint.tensors import decode_lazily, encode
from rondo.errors import CheckpointError
from rondo.maths.lazy import LazyArray
from tests.checkpoint.helpers import Dial, future
from tests.support import DQN, learner_of

PRIORITIZED = {"type": "prioritized", "capacity": 50}


def extra_memory(call):
    """NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size, capacity", [(2000, 3000), (3, 400_000)])
def test_saving_and_restoring_need_little_memory(start, tmp_path, size, capacity):
    buffer = PRIORITIZED | {"capacity": capacity}
    settings = {"replay_buffer_config": buffer, "model_config": {"fcnet_hiddens": [2]}}
    algo = start(DQN, Dial, env_config={"size": size}, **settings)
    budget = 0.3 * algo.train()["learners"]["default_policy"]["replay_bytes"]
    replay = learner_of(algo).feed.replay
    replay._oldest, replay._added = 7, capacity + 7  # Full, and wrapped.
    replay.columns["rewards"][:] = rewards = np.random.default_rng(0).random(capacity, np.float32)
    assert extra_memory(lambda: algo.save(tmp_path)) < budget
    replay.columns["rewards"][:] = 0
    assert extra_memory(lambda: algo.restore(tmp_path)) < budget
    assert (replay.columns["rewards"] == rewards).all()


def test_a_state_is_a_snapshot(start):
    algo = start(DQN, Dial, replay_buffer_config=PRIORITIZED)
    future(algo, 3)
    state = algo.get_state()
    expected = future(algo, 3)
    algo.set_state(state)
    np.testing.assert_equal(future(algo, 3), expected)


class Fussy(Callback):
    def get_state(self):
        return {"refuse": getattr(self, "refuse", False)}

    def set_state(self, state):
        if state["refuse"]:
            raise ValueError("it will not have that")


@pytest.mark.parametrize("seed, with_replay", [(0, True), (0, False), (None, True)])
def test_a_restore_that_fails_late_leaves_the_replay(start, tmp_path, seed, with_replay):
    settings = {"replay_buffer_config": PRIORITIZED, "callbacks_class": [Fussy]}
    other = start(DQN, Dial, seed=5, **settings)
    other.train()
    other._engine.hooks.callbacks[0].refuse = True
    other.save(tmp_path, replay=with_replay)
    algo = start(DQN, Dial, seed=seed, **settings)
    future(algo, 3)
    before = algo.get_state()["learners"]
    with pytest.raises(CheckpointError, match="will not have that"):
        algo.restore(tmp_path)
    np.testing.assert_equal(algo.get_state()["learners"], before)


def test_an_unseeded_run_takes_the_saved_replay(start, tmp_path):
    other, algo = start(DQN, Dial, seed=5), start(DQN, Dial, seed=None)
    other.train(), algo.train()
    algo.restore(other.save(tmp_path))
    np.testing.assert_equal(future(algo), future(other))


def test_what_a_feed_adds_to_its_replay_comes_back_as_arrays(start, tmp_path):
    algo, seen = start(DQN, Dial), []
    algo.train()
    feed = learner_of(algo).feed
    replay_state, set_state = feed.replay_state, feed.set_state
    feed.replay_state = lambda: {"replay": replay_state()["replay"] | {"visits": np.arange(3)}}
    feed.set_state = lambda state: (seen.append(state["replay"]["visits"]), set_state(state))
    algo.restore(algo.save(tmp_path))
    assert seen[0].tolist() == [0, 1, 2]


def test_an_open_checkpoint_outlives_being_saved_over(start, tmp_path, monkeypatch):
    algo = start(DQN, Dial)
    checkpoint = Checkpoint(tmp_path / algo.save(tmp_path))
    algo.train()
    algo.save(tmp_path)
    assert checkpoint.data("training")["iteration"] == 0

    read_manifest = store._read_manifest

    def read_and_be_overtaken(folder):
        content = read_manifest(folder)
        monkeypatch.undo()
        algo.train(), algo.save(tmp_path)
        return content

    monkeypatch.setattr(store, "_read_manifest", read_and_be_overtaken)
    assert Checkpoint(tmp_path).data("training")["iteration"] == 2


def test_the_files_are_the_librarys_safetensors():
    grid = np.arange(200_000).reshape(-1, 4)
    arrays = {kind: grid[:3].astype(kind) for kind in "?BbHhIiLlefd"}
    arrays |= {"turned": grid.T, "long": grid, "scalar": np.array(1.5), "none": grid[:0]}
    arrays |= {"hollow": grid[:, :0], "big-endian": grid[:2].astype(">i4")}
    np.testing.assert_equal(loaded := safetensors.numpy.load(b"".join(encode(arrays))), arrays)
    lazy = decode_lazily(io.BytesIO(content := safetensors.numpy.save(loaded)))
    assert isinstance(lazy["long"], LazyArray)
    for name, array in loaded.items():
        np.testing.assert_array_equal(np.array(lazy[name]), array, strict=True)
    with pytest.raises(ValueError, match="not where its header says"):
        decode_lazily(io.BytesIO(content[:-1]))


class Diarist(DQNLearner):
    """Its state has keys that Rondo also uses, and values whose kinds change."""

    steps, best = (), 0.0

    def get_state(self):
        return super().get_state() | {"steps": list(self.steps), "best": self.best}

    def set_state(self, state):
        super().set_state(state)
        self.steps, self.best = state["steps"], state["best"]


def test_a_users_learner_may_save_any_keys(start, tmp_path):
    other, algo = (start(DQN, Dial, learner_class=Diarist) for _ in range(2))
    learner_of(other).steps, learner_of(other).best = [1, 2], {"a": 3.0}
    algo.restore(other.save(tmp_path))
    assert (learner_of(algo).steps, learner_of(algo).best) == ([1, 2], {"a": 3.0})
