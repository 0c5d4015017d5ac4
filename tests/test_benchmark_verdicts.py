"""How the benchmarks count, judge and draw. Nothing here is timed or needs a peer."""

import json
import math
from dataclasses import replace

import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.speed import __main__ as speed
from benchmarks.speed import (
    chart,
    generality,
    greedy_run,
    growth,
    memory,
    table,
    time_to_score,
)
from benchmarks.speed.contenders import Training, envs, rondo
from benchmarks.speed.logged_episodes import LoggedEpisodes
from benchmarks.speed.scored_run import Judge
from benchmarks.speed.sized_run import DIMENSIONS, Usage
from benchmarks.speed.stopwatch import Measurement
from benchmarks.speed.tuned import GOALS, Outcome
from benchmarks.speed.workloads import WORKLOADS


def row_of(**rates):
    return {library: [Measurement(rate, 1.0)] for library, rate in rates.items()}


def test_a_target_may_be_a_share_of_rondos_own_speed_or_of_the_envs():
    custom = row_of(**{"rondo": 7000, "rondo-ppo": 10_000})
    text = table.markdown({"custom": custom, "spread": row_of(rondo=800, envs=1000)}, "a machine")
    assert "| 0.70x Rondo on ppo | 0.65x: met |" in text
    assert "| 0.80x Envs alone | 0.85x: missed |" in text


def test_further_targets_are_floors_or_ceilings():
    row = {
        "rondo": [Measurement(100, 1.0, startup_seconds=3.3, memory_mib=300)],
        "rondo-runners": [Measurement(170, 1.0)],
        "sb3": [Measurement(10, 1.0, startup_seconds=3.0, memory_mib=200)],
    }
    text = table.markdown({"small": row, "ppo": row}, "a machine")
    assert "| Rondo, 2 runners: 170 | Rondo: 100 | 1.70x | at least 1.5x: met |" in text
    assert "| Rondo: 3.3 | SB3: 3 | 1.10x | at most 1x: missed |" in text
    assert "| Rondo: 300 | SB3: 200 | 1.50x | at most 1.5x: met |" in text


def test_memory_sums_a_process_and_all_its_descendants(tmp_path):
    for pid, parent, mib in (10, 1, 100), (11, 10, 20), (12, 11, 3), (13, 1, 500):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "status").write_text(f"Pid:\t{pid}\nPPid:\t{parent}\n")
        (tmp_path / str(pid) / "smaps_rollup").write_text(f"Pss_Anon: 1 kB\nPss: {mib << 10} kB\n")
    assert memory.tree_pss(tmp_path, 10) == 123
    assert memory.tree_pss(tmp_path, 99) is None


def test_every_workload_is_a_valid_config():
    for workload in *WORKLOADS.values(), *map(generality.workload_of, generality.VARIANTS):
        config = rondo.config_of(workload)
        assert config.settings.train_batch_size == workload.settings["train_batch_size"]


def test_envs_alone_play_whole_episodes_again(monkeypatch, tmp_path):
    log = tmp_path / "episodes"
    monkeypatch.setattr(envs.plain_envs, "make", lambda name: LoggedEpisodes(name, log))
    brief = {"num_envs_per_env_runner": 2, "train_batch_size": 100, "minibatch_size": 100}
    workload = replace(WORKLOADS["ppo"], settings=WORKLOADS["ppo"].settings | brief, timed_steps=1)
    with envs.start(workload, seed=0) as (iterate, _):
        trained = [line.split()[1:] for line in log.read_text().splitlines()]
        assert [iterate(), iterate()] == [100, 200]
    assert len(trained) > 2
    assert [line.split()[1:] for line in log.read_text().splitlines()] == trained * 2


def test_a_score_needs_a_full_window_within_the_cap(tmp_path):
    path = tmp_path / "episodes"
    returns = [500] * 50 + [0] * 50 + [500] * 100
    path.write_text("".join(f"{1001 + i} {r} 10\n" for i, r in enumerate(returns)) + "1201 5")
    for cap, outcome in (
        (500, Outcome(True, 190, 1900, 450)),
        (189, Outcome(False, 189, 1890, 445)),
        (50, Outcome(False, 50, 500, None)),
    ):
        with path.open() as log:
            assert Judge(log, 450, launched=1000, cap_seconds=cap).outcome(now=1300) == outcome


def test_a_greedy_score_is_the_mean_of_all_episodes_and_stops_when_out_of_reach(monkeypatch):
    monkeypatch.setattr(greedy_run, "WINDOW", 4)
    falls = []

    def balance(obs):
        return int(obs @ [0.1, 0.3, 3, 1] > 0)

    assert greedy_run.greedy_mean(balance, "CartPole-v1", 475) == 500
    assert greedy_run.greedy_mean(lambda obs: falls.append(obs) or 0, "CartPole-v1", 475) is None
    assert len(falls) < 15  # One episode.


@pytest.mark.parametrize(
    ("cap", "outcome"), [(60, Outcome(True, 11, 30, 480)), (10, Outcome(False, 10, 30, None))]
)
def test_the_clock_stands_still_while_a_policy_is_judged(monkeypatch, cap, outcome):
    now, steps, means = 1005, 0, iter([None, None, 480])

    def iterate():
        nonlocal now, steps
        now, steps = now + 2, steps + 10
        return steps

    def judge(*arguments):
        nonlocal now
        now += 100
        return next(means)

    monkeypatch.setattr(greedy_run, "greedy_mean", judge)
    training = Training(iterate, lambda: None)
    assert greedy_run.train_to_mark(training, GOALS["compiled"], 1000, cap, lambda: now) == outcome


def test_seeds_that_fall_short_count_in_the_median_and_three_settle_it():
    class FakeLauncher:
        def __init__(self, library, seconds):
            self.library, self.seconds = library, iter(seconds)

        def run(self, module, *arguments, timeout, cached):
            seconds = next(self.seconds)
            return {"reached": seconds < 60, "seconds": seconds, "steps": 1000, "best_mean": 99}

    launchers = FakeLauncher("rondo", [1, 60, 2, 60, 3]), FakeLauncher("sb3", [60, 5, 60, 60])
    row = time_to_score.race("cartpole", launchers, range(5), cap=60)
    assert [time_to_score.median_seconds(runs) for runs in row.values()] == [3, math.inf]
    text = time_to_score.markdown({"cartpole": row}, "a machine")
    assert "| SB3 | not reached in 60 s | 1 of 4 | 1,000 | not reached in 60 s (best 99); 5" in text


@pytest.mark.parametrize(
    ("name", "seconds", "added_mib", "in_step"),
    [
        ("batch", 11, 100, (True, True)),
        ("batch", 20, 200, (False, False)),
        ("replay", 2, 100, (False, True)),
        ("iterations", 10, 12, (True, True)),
        ("iterations", 10, 20, (True, False)),
    ],
)
def test_growth_is_judged_against_the_work(name, seconds, added_mib, in_step):
    smalls = [Usage(32, small_seconds, 310, 10) for small_seconds in (1, 0.9, 5)]
    judged = growth.judge(DIMENSIONS[name], smalls, [Usage(320, seconds, 400, added_mib)])
    assert (judged.time_ratio, judged.time_ok, judged.memory_ok) == (seconds, *in_step)


def test_the_chart_draws_what_speed_saves_but_no_smoke_run(tmp_path):
    saved = speed.as_json({"dqn": row_of(rondo=8000, sb3=1000, sbx=2000, envs=99_000)})
    path = tmp_path / "speed.json"
    path.write_text(json.dumps(saved))
    (axes,) = chart.draw(chart.read([path])).axes
    assert [bar.get_width() for bar in axes.patches] == [1, 0.25, 0.125]
    assert "8,000 (4.0x)" in [text.get_text() for text in axes.texts]
    (axes,) = chart.draw({"custom": {"rondo": 700, "rondo-ppo": 1000}}).axes
    assert "700 (70%)" in [text.get_text() for text in axes.texts]
    path.write_text(json.dumps(saved | {"smoke": True}))
    with pytest.raises(BenchmarkError, match="full run"):
        chart.read([path])
