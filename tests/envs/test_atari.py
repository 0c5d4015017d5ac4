"""Seeded Atari episodes that start from a snapshot, against those that load the ROM."""

import gymnasium
import numpy as np
import pytest

from rondo.envs import atari
from rondo.envs.sources import resolve

ale_py = pytest.importorskip("ale_py")


@pytest.fixture
def loads(monkeypatch):
    """The games whose ROMs have been loaded, in a process that has compared no snapshot yet."""
    games, load = [], ale_py.AtariEnv.load_game

    def load_game(self):
        games.append(self._game)
        load(self)

    monkeypatch.setattr(ale_py.AtariEnv, "load_game", load_game)
    monkeypatch.setattr(atari, "_verdicts", {})
    return games


def episode(env, seed, steps=100):
    obs, info = env.reset(seed=seed)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    rest = [env.step(action) for action in actions]
    return [(obs.tobytes(), info), *((step[0].tobytes(), *step[1:]) for step in rest)]


def test_a_seed_gives_the_episode_of_a_real_load_without_one(loads):
    def factory():
        env = gymnasium.make("ALE/Breakout-v5", mode=4, difficulty=1, frameskip=(2, 5))
        return gymnasium.wrappers.ClipReward(env, -1, 1)

    plain, env = factory(), resolve(factory).make({}, 0, 0)
    expected = {seed: episode(plain, seed) for seed in (0, 2**31 + 5)}
    assert expected[0][1:] != expected[2**31 + 5][1:]
    for seed in expected:  # One takes the snapshot, and one compares it.
        assert episode(env, seed) == expected[seed]
    loads.clear()
    for seed in expected:
        assert episode(env, seed) == expected[seed]
    assert not loads

    # The emulator takes a new setting at its next load.
    env.unwrapped.ale.setInt("max_num_frames_per_episode", 20)
    assert episode(env, 0, 12)[-1][3] and not expected[0][12][3]


def test_a_snapshot_that_is_not_exact_is_not_used(loads, monkeypatch):
    restore = atari._Snapshot.restore

    def forget_the_seed(self, ale):
        seed = ale.getInt("random_seed")
        ale.setInt("random_seed", 1)
        restore(self, ale)
        ale.setInt("random_seed", seed)

    monkeypatch.setattr(atari._Snapshot, "restore", forget_the_seed)
    env = resolve("ALE/Pong-v5").make({}, 0, 0)
    first, *later = (episode(env, 3) for _ in range(3))
    assert later == [first, first]


def test_a_game_that_draws_while_it_loads_is_loaded_each_time(loads):
    env = resolve("ALE/Berzerk-v5").make({}, 0, 0)
    loads.clear()
    assert episode(env, 3, 20) == episode(env, 3, 20)
    assert len(loads) == 2


def test_a_subclass_keeps_its_own_way_of_loading():
    class Own(ale_py.AtariEnv):
        def load_game(self):
            super().load_game()

    vector = resolve(
        lambda: gymnasium.vector.SyncVectorEnv(
            [lambda: Own("pong"), lambda: ale_py.AtariEnv("pong")]
        )
    ).make({}, 0, 0)
    assert ["load_game" in vars(env) for env in vector.envs] == [False, True]
