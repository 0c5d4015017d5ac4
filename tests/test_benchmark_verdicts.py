"""How the benchmarks count, judge and draw. Nothing here is timed or needs a peer."""

import json
import math
from dataclasses import replace

import pytest

from benchmarks import (
    arithmetic,
    chart,
    generality,
    growth,
    memory,
    speed,
    table,
    time_to_score,
    verdicts,
)
from benchmarks.contenders import envs
from benchmarks.errors import BenchmarkError
from benchmarks.scored_run import Judge, LoggedEpisodes, Outcome
from benchmarks.sized_run import DIMENSIONS, Usage
from benchmarks.stopwatch import Measurement
from benchmarks.workloads import WORKLOADS
from rondo import AlgorithmConfig


def row_of(**rates):
    return {library: [Measurement(rate, 1.0, gflops=40)] for library, rate in rates.items()}


@pytest.mark.parametrize(
    ("name", "multiply_adds"),
    [
        ("small", 224 + 6 * (3 * 224 - 128)),
        ("ppo", 8896 + 4 * (3 * 8896 - 2 * 256)),
        ("lstm", 33_088 + 4 * (3 * 33_088 - 128)),
        ("dqn", 4480 + 16 * (4 * 4480 - 256)),
        ("sac", 66_816 + 256 * (16 * 66_816 - 2 * 1024 - 768)),  # Actor and critic are as large.
    ],
)
def test_flops_follow_from_the_number_of_weights(name, multiply_adds):
    assert arithmetic.flops_per_step(WORKLOADS[name]) == 2 * multiply_adds


def test_the_limit_adds_the_arithmetic_to_the_envs_time():
    limit = verdicts.limit(WORKLOADS["ppo"], row_of(envs=100_000))
    assert 1 / limit.rate == pytest.approx(1e-5 + limit.flops_per_step / 40e9)
    assert 1 / limit.nominal_rate == pytest.approx(1e-5 + limit.flops_per_step / 80e9)


@pytest.mark.parametrize(
    ("name", "rondo", "peer", "met"),
    [
        ("small", 70_000, 10_000, True),
        ("small", 90_000, 14_000, False),  # The ratio is within the limit of about 98,300.
        ("small", 84_000, 15_000, True),
        ("small", 83_000, 15_000, False),
        ("dqn", 40_000, 15_000, False),  # At its limit, but only the ratio counts.
    ],
)
def test_most_of_the_limit_meets_only_a_target_that_lies_past_it(name, rondo, peer, met):
    row = row_of(rondo=rondo, rllib=1000, sb3=1000, sbx=peer, envs=100_000)
    assert verdicts.compare(WORKLOADS[name], row).met is met


def test_tables_say_how_a_target_was_met_and_what_share_the_envs_take():
    small = row_of(rondo=90_000, rllib=1000, sb3=1000, sbx=15_000, envs=100_000)
    text = table.markdown({"small": small, "spread": row_of(rondo=800, envs=1000)}, "a machine")
    assert "| 6.00x SBX | 7x is past the limit, so 85% of that: met (91.6%) |" in text
    assert "| small | 90% | 6,980 | 40 | 98,300 | 92% | 99,100 (91%) |" in text
    assert "| 0.80x Envs alone | 0.85x: missed |" in text


def test_further_targets_are_floors_or_ceilings():
    row = {
        "rondo": [Measurement(100, 1.0, startup_seconds=3.3, memory_mib=300)],
        "rondo-runners": [Measurement(170, 1.0)],
        "sb3": [Measurement(10, 1.0, startup_seconds=3.0, memory_mib=200)],
    }
    text = table.markdown({"small": row, "ppo": row}, "a machine")
    assert "| Rondo, 2 runners: 170 | Rondo: 100 | 1.70x | at least 1.6x: met |" in text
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
        config = AlgorithmConfig.from_dict(workload.settings)
        assert config.settings.train_batch_size == workload.settings["train_batch_size"]


def test_envs_alone_play_whole_episodes_again(monkeypatch, tmp_path):
    log = tmp_path / "episodes"
    monkeypatch.setattr(envs.plain_envs, "make", lambda name: LoggedEpisodes(name, log))
    brief = {"num_envs_per_env_runner": 2, "train_batch_size": 100, "minibatch_size": 100}
    workload = replace(WORKLOADS["ppo"], settings=WORKLOADS["ppo"].settings | brief, timed_steps=1)
    with envs.start(workload, seed=0) as iterate:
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


def test_seeds_that_fall_short_count_in_the_median_and_three_settle_it():
    class FakeLauncher:
        def __init__(self, library, seconds):
            self.library, self.seconds = library, iter(seconds)

        def run(self, module, *arguments, timeout):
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
    path.write_text(json.dumps(saved | {"smoke": True}))
    with pytest.raises(BenchmarkError, match="full run"):
        chart.read([path])
