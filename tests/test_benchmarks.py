"""The speed benchmark's timing, its tables and its Ray guard. Nothing here needs a peer."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import ray_guard
from benchmarks.errors import BenchmarkError
from benchmarks.speed import __main__ as speed
from benchmarks.speed import stopwatch, table, verdicts
from benchmarks.speed.contenders import CONTENDERS, Training
from benchmarks.speed.stopwatch import Measurement
from benchmarks.speed.workloads import WORKLOADS


def measured(*rates: int, threads: int | None = None) -> list[Measurement]:
    return [Measurement(rate, 1.0, threads, {"torch": "2.13.0"}) for rate in rates]


def test_ratio_is_between_medians_and_against_the_fastest_peer() -> None:
    row = {
        "rondo": measured(90_000, 10_000, 80_000),
        "rondo-torch": measured(50_000),
        "rllib": measured(5_000),
        "sb3": measured(9_000, 99_000, 10_000),
        "sbx": measured(16_000, 15_000, 17_000),
        "envs": measured(150_000),
    }
    assert verdicts.compare(WORKLOADS["small"], row) == verdicts.Comparison("sbx", 5, 8, met=False)


def test_a_target_is_not_judged_without_all_its_peers() -> None:
    row = {"rondo": measured(80_000), "rllib": measured(5_000), "sbx": []}
    text = table.markdown({"small": row}, "a machine")
    assert "| small | 80,000 | 5,000 | failed | 16.00x RLlib | 8x: not all peers ran |" in text


def test_table_gives_spread_verdict_versions_and_threads() -> None:
    row = {"rondo": measured(19_000, 18_049, 21_000), "rllib": measured(2_000, threads=2)}
    text = table.markdown({"small-2x1": row}, "a machine")
    assert "| small-2x1 | 19,000 (18,000 to 21,000) | 2,000 | 9.50x RLlib | 30x: missed |" in text
    assert "- RLlib: torch 2.13.0; torch threads: 2 on small-2x1" in text


def test_a_workload_runs_only_its_own_peers() -> None:
    entrants = {name: speed.entrants(name, list(CONTENDERS)[2:]) for name in WORKLOADS}
    assert entrants["small"] == ["rondo-runners", "rllib", "sb3", "sbx"]
    assert entrants["wide"] == ["rltools", "rejax"]
    assert entrants["custom"] == ["rondo-ppo"]
    assert entrants["spread"] == ["envs"]
    assert speed.entrants("small", ["rondo", "sb3", "rejax"]) == ["rondo", "sb3"]


@pytest.mark.parametrize(("workload", "sb3_rounds"), [("small", 1), ("ppo", 3)])
def test_a_peer_on_which_no_target_can_depend_is_measured_once(workload, sb3_rounds) -> None:
    rates = {"rondo": 10, "rllib": 51, "sb3": 49, "sbx": 100}
    launchers = [
        SimpleNamespace(
            library=name, contender=CONTENDERS[name], measure=lambda *_, r=rate: measured(r)[0]
        )
        for name, rate in rates.items()
    ]
    assert list(map(len, speed.race(workload, launchers, 3).values())) == [3, 3, sb3_rounds, 3]


def test_libraries_alternate_keep_their_faster_threads_and_fail_alone() -> None:
    calls = []

    class FakeLauncher:
        def __init__(self, library: str) -> None:
            self.library, self.contender = library, CONTENDERS[library]

        def measure(
            self, workload: str, seed: int, threads: int | None, smoke: bool
        ) -> Measurement:
            calls.append((self.library, threads))
            if self.library == "sbx":
                raise BenchmarkError("broken")
            return measured(100 * (threads or 1), threads=threads)[0]

    row = speed.race("ppo", [FakeLauncher(name) for name in ("rondo", "sbx", "sb3")], rounds=2)
    first_round = [("rondo", None), ("sbx", 1), ("sb3", 1), ("sb3", 2)]
    assert calls == [*first_round, ("rondo", None), ("sb3", 2)]
    assert row == {"rondo": measured(100, 100), "sbx": [], "sb3": measured(200, 200, threads=2)}


@pytest.mark.parametrize(("learning_starts", "slow_until"), [(0, 10), (20, 30), (25, 30)])
def test_short_runs_repeat_and_are_timed_only_once_they_have_learnt(
    learning_starts: int, slow_until: int
) -> None:
    now = 0.0
    tick = stopwatch.MIN_SECONDS / 8

    @contextmanager
    def start() -> Iterator[Training]:
        steps = 0

        def iterate() -> int:
            nonlocal now, steps
            now += tick if steps >= slow_until else 100 * tick
            steps += 10
            return steps

        yield Training(iterate)

    timed = stopwatch.time_runs(start, 30, learning_starts, clock=lambda: now)
    assert (timed.steps, timed.seconds, timed.startup_seconds) == (60, 6 * tick, 100 * tick)


def test_guard_environment_stops_the_cloud_look_up(tmp_path: Path) -> None:
    variables = ray_guard.environment(tmp_path)
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    bootstrap = Path(variables["HOME"]) / "ray_bootstrap_config.yaml"
    assert bootstrap.read_text() == "provider: {type: local}\n"


def test_guard_leaves_loopback_alone(tmp_path: Path) -> None:
    try:
        prefix = ray_guard.namespace_prefix()
    except BenchmarkError as error:
        pytest.skip(str(error))
    code = "from benchmarks import ray_guard as g; g.require_isolation(); print(*g.interfaces_up())"
    output = subprocess.check_output(
        [*prefix, sys.executable, "-c", code],
        cwd=Path(__file__).parent.parent,
        env=os.environ | ray_guard.environment(tmp_path),
        text=True,
    )
    assert output.split() == ["lo"]


@pytest.mark.parametrize("flaw", ["network", "home", "usage statistics"])
def test_guard_refuses_a_half_guarded_process(
    flaw: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, value in ray_guard.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    interfaces = ["lo", "eth0"] if flaw == "network" else ["lo"]
    monkeypatch.setattr(ray_guard, "interfaces_up", lambda: interfaces)
    if flaw == "home":
        monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
    if flaw == "usage statistics":
        monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")
    with pytest.raises(BenchmarkError, match="unguarded"):
        ray_guard.require_isolation()


def test_rllib_is_skipped_where_no_namespace_can_be_made(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))  # no `unshare`
    assert speed.main(["small", "--libraries", "rllib"]) == 1
    assert "Skipping rllib. Ray runs only in a loopback-only" in capsys.readouterr().err
