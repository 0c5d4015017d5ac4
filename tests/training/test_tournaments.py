"""`rondo.tournament` and `rondo tournament`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from rondo import CheckpointError, ConfigError, PolicySpec, SelfPlay, tournament
from rondo.cli import app
from rondo.connectors import ObservationLambda
from tests.support import DQN, PPO, train
from tests.toy_envs import Life, ParallelGame
from tests.training.test_leagues import BOTS, Duel
from tests.training.test_self_play import contest


def test_ratings_and_win_rates_recover_the_known_odds():
    table = tournament(Duel, BOTS, episodes=400, seed=3)
    assert list(table["ratings"]) == ["strong", "fair", "weak"]
    step = 400 * np.log10(4)
    for name, truth in zip(BOTS, [1000 - step, 1000, 1000 + step], strict=True):
        low, high = table["intervals"][name]
        assert low < truth < high < low + 80
    assert table["win_rates"]["strong"] == pytest.approx({"fair": 0.8, "weak": 16 / 17}, abs=0.04)
    assert table["win_rates"]["fair"]["strong"] == pytest.approx(0.2, abs=0.04)
    assert table["draw_rates"]["weak"] == {"strong": 0, "fair": 0}


@pytest.mark.parametrize("agents", ["xo", ["red_0", "red_1", "blue_0", "blue_1"]])
def test_a_seat_that_always_wins_favours_no_player(agents, caplog):
    players = {"a": "random", "b": lambda obs: 0, "c": PolicySpec(act="random")}
    table = tournament(lambda: contest("aec", agents), players, episodes=19)
    assert table["episodes"] == 20 and table["ratings"] == dict.fromkeys("abc", 1000)
    assert table["win_rates"]["a"] == {"b": 0.5, "c": 0.5}
    assert caplog.text.count("one game played again") == 3


def test_equal_returns_are_draws():
    class Even(Duel):
        def pay(self, agent):
            return 0.1

    table = tournament(Even, {"a": "random", "b": "random"}, 4)
    assert (table["win_rates"]["a"], table["draw_rates"]["a"]) == ({"b": 0}, {"b": 1})


def strong(obs):
    return 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A self-play run of PPO, and a checkpoint of DQN with a policy for each seat."""
    folder = tmp_path_factory.mktemp("players")
    own = {"eager": True, "steps": 64}
    with PPO.config(Duel, callbacks_class=SelfPlay(pool_size=2), **own).build() as algo:
        algo.fit(iterations=6, out=folder / "lr=1", progress=False)
    with DQN.config(Duel, policies=["x", "o"], **own).build() as algo:
        train(algo, 8)
        algo.save(folder / "dqn")
        return folder, algo.get_policy("x")


def test_runs_checkpoints_and_policies_of_any_algorithm_play_what_they_learnt(saved):
    folder, policy = saved
    players = {"run": folder / "lr=1", "seats": str(folder / "dqn"), "object": policy}
    players["untrained"] = PolicySpec(
        checkpoint=folder / "lr=1", policy_id="default_policy_v0", explore=True
    )
    rates = tournament(Duel, {**players, "strong": strong}, 60)["win_rates"]["strong"]
    assert rates.pop("untrained") > 0.6
    assert rates == {"run": 0.5, "seats": 0.5, "object": 0.5}  # The same play, on the same seeds.


def test_the_command_prints_the_table_and_reports_draw_it(saved, tmp_path):
    run, out = saved[0] / "lr=1", tmp_path / "cup"
    players = [str(run), f"<b>dqn={saved[0] / 'dqn'}#o", "random", f"bot={__name__}:strong"]
    arguments = ["tournament", f"{Duel.__module__}:Duel", *players, "--episodes", "20"]
    result = CliRunner().invoke(app, [*arguments, "--out", str(out)], catch_exceptions=False)
    assert result.stdout.splitlines()[4].split()[:2] == ["4", "random"]
    page = (out / "report.html").read_text()
    assert "Win rates in" in page and "&lt;b&gt;dqn" in page and "<b>" not in page
    as_json = CliRunner().invoke(app, [*arguments, "--json", "--side", "o", "--side", "x*"]).stdout
    assert json.loads(as_json)["win_rates"]["bot"]["<b>dqn"] == 0.5
    CliRunner().invoke(app, ["report", str(run), "--out", str(tmp_path / "run")])
    assert len(list((tmp_path / "run").glob("win-rates-in-*.png"))) == 1


class Unplayable(ParallelGame):
    def step(self, actions):
        raise AssertionError("a game was played")


@pytest.mark.parametrize(
    ("lives", "player", "message"),
    [
        ({"x": Life(0, 1), "o": Life(0, 1, obs_size=5)}, "lr=1", "'odd as o'.*trained to observe"),
        ({"x": Life(0, 1)}, "lr=1", "two sides, and Unplayable has one agent"),
        (dict.fromkeys("abc", Life(0, 1)), "lr=1", "sides=.*Unplayable"),
        (dict.fromkeys("ab", Life(0, 1)), "dqn", r"'odd' has the policies \['x', 'o'\]. Choose"),
        (dict.fromkeys("ab", Life(0, 1)), "missing", "'odd'.*does not exist"),
        (dict.fromkeys("ab", Life(0, 1)), PolicySpec(), "'odd' must be a path"),
    ],
)
def test_bad_input_is_refused_by_name_before_any_game(saved, lives, player, message):
    players = {"bot": "random", "odd": saved[0] / player if isinstance(player, str) else player}
    with pytest.raises((ConfigError, CheckpointError), match=message):
        tournament(Unplayable, players, env_config={"lives": lives})


def test_a_live_policy_brings_its_unnamed_code_and_no_setting_can_reseat_the_players(start):
    own = {"env_to_module": [ObservationLambda(lambda obs: obs + 1)]}
    players = {"live": start(PPO, Duel, **own).get_policy(), "bot": "random"}
    assert tournament(Duel, players, 2)["episodes"] == 2
    with pytest.raises(ConfigError, match="no setting 'evaluation_config'"):
        tournament(Duel, players, settings={"evaluation_config": {"policy_mapping": {"*": "bot"}}})
