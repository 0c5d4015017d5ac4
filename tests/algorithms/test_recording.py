"""What is recorded, as Minari's own loader reads it."""

import sys
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError, RondoError
from rondo.cli import main
from rondo.connectors import FrameStacking, MeanStdFilter
from tests.algorithms.task import Task, demonstrate, scripted, tiny
from tests.support import gathered
from tests.toy_envs import GAMES, AnySpaces, Life, TurnGame


def episodes_in(folder):
    return list(minari.MinariDataset(Path(folder) / "data"))


@pytest.mark.parametrize("kind", ["masked", "box"])
def test_a_recording_is_raw_and_is_what_evaluation_plays(kind, run, minari_home):
    algo = run("A2C", kind, env_to_module=[MeanStdFilter(), FrameStacking(2)], lr=0.05)
    algo.train()
    assert algo.record("task/mine-v0", 6, seed=7) == str(minari_home / "task" / "mine-v0")
    algo.evaluate(episodes=6, seed=7)
    obs, infos, actions, rewards = zip(*gathered(algo, "log", evaluation=True), strict=True)

    assert list(minari.list_local_datasets()) == ["task/mine-v0"]
    dataset = minari.load_dataset("task/mine-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (6, 24)
    assert dataset.action_space == Task(kind).action_space
    assert dataset.observation_space == Task.observation_space
    np.testing.assert_array_equal(np.concatenate([e.observations[:-1] for e in dataset]), obs)
    np.testing.assert_allclose(np.concatenate([e.actions for e in dataset]), actions, atol=1e-4)
    np.testing.assert_allclose(np.concatenate([e.rewards for e in dataset]), rewards, atol=1e-4)
    for episode in dataset:
        terminal = episode.observations[-1][2] > 0
        assert episode.terminations.tolist() == [False] * 3 + [terminal]
        assert episode.truncations.tolist() == [False] * 3 + [not terminal]
    if kind == "masked":
        masks = np.concatenate([e.infos["action_mask"][:-1] for e in dataset])
        np.testing.assert_array_equal(masks, [info["action_mask"] for info in infos])


@pytest.mark.parametrize("api", GAMES)
def test_each_agents_life_is_an_episode(api, tmp_path):
    game = GAMES[api]({"a": Life(0, 3), "b": Life(0, 6, truncated=True), "c": Life(1, 5)})
    episodes = episodes_in(demonstrate(tmp_path / "game", episodes=2, env=lambda: game))
    assert len(episodes) == 6
    recorded = [
        (tuple(obs.tolist()), *row)
        for e in episodes
        for obs, *row in zip(
            e.observations[:-1], e.actions, e.rewards, e.terminations, e.truncations, strict=True
        )
    ]
    assert sorted(recorded) == sorted(row[:5] for row in game.ledger)


def test_an_agent_that_never_got_a_turn_leaves_no_episode(tmp_path):
    lives = {"a": Life(0, 1), "b": Life(0, 1)}
    folder = demonstrate(tmp_path / "game", episodes=2, env=lambda: TurnGame(lives))
    assert [len(episode) for episode in episodes_in(folder)] == [1, 1]


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (
            spaces.Dict(z=spaces.Box(-1, 1, (2,)), a=spaces.Tuple([spaces.Discrete(3, start=4)])),
            spaces.Dict(move=spaces.Box(2, 5, (2,)), tool=spaces.Discrete(3, start=-1)),
        ),
        (spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3])),
        (spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.Discrete(2)),
    ],
    ids=["nested", "multi", "image"],
)
def test_any_space_is_stored_without_loss_and_can_be_cloned(observations, actions, tmp_path):
    env = AnySpaces(observations, actions)
    folder = demonstrate(tmp_path / "any", episodes=2, env=lambda: env)
    stored = episodes_in(folder)[0]

    def first(column):
        if isinstance(column, dict):
            return {key: first(part) for key, part in column.items()}
        return tuple(map(first, column)) if isinstance(column, tuple) else column[0]

    np.testing.assert_equal(first(stored.observations), env.acted_on[0])
    np.testing.assert_equal(first(stored.actions), env.actions[0])
    with tiny("BC", lambda: AnySpaces(observations, actions), input_=folder).build() as algo:
        assert 0 < algo.train()["learners"]["default_policy"]["policy_loss"] < 5
        assert algo.evaluate(episodes=1)["env_runners"]["episode_lengths"] == [3]


def test_a_path_is_a_folder_even_if_it_reads_like_an_id(tmp_path, monkeypatch, minari_home):
    monkeypatch.chdir(tmp_path)
    for out in Path("data/mine-v0"), "./mine-v1":
        demonstrate(out, episodes=1)
        assert len(episodes_in(tmp_path / out)) == 1
    assert not minari_home.exists()


def test_recording_overwrites_nothing_and_a_failure_leaves_nothing(tmp_path):
    folder, answers = demonstrate(tmp_path / "first", episodes=1), iter([0] * 6)
    with scripted(Task, lambda obs: next(answers)).build() as algo:
        with pytest.raises(ConfigError, match="exists already"):
            algo.record(folder, 2)
        with pytest.raises(ConfigError, match="episodes"):
            algo.record(tmp_path / "second", 0)
        with pytest.raises(RondoError, match="StopIteration"):
            algo.record(tmp_path / "second", 2)
    assert len(episodes_in(folder)) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_the_commands_record_and_then_clone(run, tmp_path, monkeypatch, capsys):
    def rondo(*arguments):
        monkeypatch.setattr(sys, "argv", ["rondo", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    saved = run("A2C").save(tmp_path / "saved")
    data_spec = "record", saved, "--out", "mine-v0", "--episodes", 3, "--explore"
    assert rondo(*data_spec) == 0
    assert minari.load_dataset("mine-v0").total_steps == 12
    assert rondo(*data_spec) == 2
    assert "exists already" in capsys.readouterr().err

    (tmp_path / "bc.yaml").write_text("algorithm: BC\ninput_: mine-v0\ntrain_batch_size: 32\n")
    assert rondo("train", tmp_path / "bc.yaml", "--stop-steps", 32, "--out", tmp_path / "bc") == 0
    assert rondo("evaluate", tmp_path / "bc") == 2
    assert "env" in capsys.readouterr().err
    assert rondo("evaluate", tmp_path / "bc", "--set", "env=tests.algorithms.task:Task") == 0
    flags = "--algorithm", "BC", "--set", "input_=mine-v0", "--out", tmp_path / "other"
    assert rondo("train", "CartPole-v1", *flags, "--stop-steps", 1) == 2
    assert "The dataset mine-v0 has" in capsys.readouterr().err
