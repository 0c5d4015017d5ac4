"""`rondo train --seeds --sweep`. Processes are slow to start, so most tests train in this one."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest

import rondo
from rondo.config.resources import requests_of
from rondo.experiments import worker
from rondo.experiments.overview import Overview
from tests.checkpoint.helpers import Dial, contents

SMALL = "--set train_batch_size=8 --set num_epochs=1 --set num_envs_per_env_runner=2"
TRAIN = f"train tests.checkpoint.helpers:Dial {SMALL} --out exp"


@pytest.fixture
def started(monkeypatch):
    """The names of the runs that were started, each of which trains at once in this process."""

    class Inline:
        def __init__(self, job, cores):
            self.name, self.report = job.name, worker.Report()
            names.append(job.name)
            worker.train(pickle.loads(cloudpickle.dumps(job)), self.send)

        def send(self, **facts):
            self.report = self.report._replace(**facts)

        has_ended = close = lambda self: True

    names = []
    monkeypatch.setattr("rondo.experiments.running.RunProcess", Inline)
    monkeypatch.setattr("rondo.experiments.running._TICK", 0)
    return names


def iterations_of(run):
    lines = Path(run, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["training_iteration"] for line in lines]


def test_runners_are_chosen_once_for_all_seeds_within_their_share(run, monkeypatch):
    class Saving:
        """It notes the number, and spares the runners."""

        def __init__(self, job, cores):
            self.name, self.report = job.name, worker.Report(stop_reason="iterations")
            counts.append(job.config.num_env_runners)
            job.config = job.config.copy().env_runners(num_env_runners=0)
            worker.train(job, lambda **facts: None)

        has_ended = close = lambda self: True

    counts, timings = [], iter([1.0])  # A second timing would raise.
    monkeypatch.setattr("rondo.experiments.running.RunProcess", Saving)
    monkeypatch.setattr("rondo.experiments.running._rehearse", lambda variant, job: 1)
    monkeypatch.setattr("rondo.experiments.running.cpu_count", lambda: 6)
    monkeypatch.setattr("rondo.training.auto_runners.seconds_per_step", lambda _: next(timings))
    line = f"{TRAIN} --set num_env_runners=auto --set train_batch_size=256 --stop-iterations 1"
    assert run(f"{line} --seeds 3 --jobs 2")[0] == run(f"{line} --seeds 4")[0] == 0
    assert counts == [3] * 4


def test_a_file_is_swept_over_a_grid_of_seeds_and_then_extended(run, started):
    Path("a.yaml").write_text("env: tests.checkpoint.helpers:Dial\nseed: 5\nenv_config.length: 2")
    line = f"train a.yaml {SMALL} --out exp --sweep gamma=0.5 --sweep env_config.pay=1,3"
    status, out, _ = run(f"{line} --seeds 2 --stop-iterations 1")
    names = [f"env_config.pay={pay},gamma=0.5/seed-{seed}" for seed in (5, 6) for pay in (1, 3)]
    assert (status, started) == (0, names)
    assert "1 env_config.pay=3 2 6 - - 2 env_config.pay=1 2 2 -" in " ".join(out.split())
    config = rondo.AlgorithmConfig.from_yaml(f"exp/{names[3]}/config.yaml")
    assert (config.seed, config.gamma, config.env_config) == (6, 0.5, {"length": 2, "pay": 3})

    before = contents("exp")
    assert run(f"{line} --seeds 2 --stop-iterations 1")[0] == run("resume exp --trusted")[0] == 0
    status, _, errors = run(f"{line} --seeds 3 --stop-iterations 1 --set lr=0.125")
    assert (status, "lr from" in errors, "to 0.125" in errors) == (2, True, True)
    assert (len(started), contents("exp")) == (4, before)

    assert run(f"{line} --seeds 3 --stop-iterations 1")[0] == 0
    assert [name[-6:] for name in started[4:]] == ["seed-7"] * 2
    assert run("resume exp --trusted --stop-iterations 2")[0] == 0
    assert [iterations_of(path) for path in Path("exp").glob("*/seed-*")] == [[1, 2]] * 6


def count(result):
    result["counted"] = True


def test_only_the_command_that_names_code_may_run_it_untrusted(run, started):
    line = f"{TRAIN} --seeds 1 --set callbacks_on_train_result={__name__}:count --stop-iterations"
    assert run(f"{line} 1")[0] == run(f"{line} 2")[0] == 0
    assert Path("exp/seed-0/metrics.jsonl").read_text().count("counted") == 2
    status, _, errors = run("resume exp --stop-iterations 3")
    assert (status, "--trusted" in errors, len(started)) == (2, True, 2)


def test_any_value_stays_text_and_inside_the_folder(run, started):
    values = ["../../up", "a,b", "/", [1, [2]], "A", "a", "x" * 300, "s3://b/k"]
    sweep = f"env_config.extra=../../up,'a,b',/,[1,[2]],A,a,{'x' * 300},s3://b/k"
    assert run(f"{TRAIN} --sweep {sweep} --stop-iterations 0")[0] == 0
    assert [path.name for path in Path().iterdir()] == ["exp"]
    assert len({name.lower() for name in started}) == len(list(Path("exp").glob("*/seed-0"))) == 8
    configs = [rondo.AlgorithmConfig.from_yaml(f"exp/{name}/config.yaml") for name in started]
    assert [config.env_config["extra"] for config in configs] == values


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sweep lr=0.1,-1", "With lr=-1: "),
        ("--sweep env_config.pay=1,-1", "pay cannot be negative"),
        ("--sweep minibatch_size=4,99", "larger than train_batch_size"),
        ("--sweep gama=1,2", "'gamma'"),
        ("--sweep lr", "KEY=A,B"),
        ("--sweep lr=[1", "--sweep lr=[1"),
        ("--sweep lr=1e-3,0.001", "twice"),
        ("--sweep num_epochs=2,3", "both set and swept"),
        ("--sweep seed=1,2 --seeds 2", "Give one"),
        ("--seeds 0", "--seeds"),
        ("--seeds 2 --stop-steps -5", "-5"),
        ("--seeds 2 --jobs 1", "With no limit"),
        ("--jobs 2", "several runs"),
    ],
)
def test_a_mistake_in_any_variant_starts_and_writes_nothing(run, started, line, message):
    status, _, errors = run(f"{TRAIN} {line}")
    assert (status, message in errors, started, list(Path().iterdir())) == (2, True, [], []), errors


def test_runs_and_experiments_keep_out_of_each_others_folders(run, started):
    line = f"{TRAIN} --stop-iterations 1"
    assert run(f"{line} --seeds 1")[0] == run(f"{line} --out one/seed-0")[0] == 0
    before = contents(".")
    for command, message in [
        (line, "holds an experiment"),
        (f"{line} --seeds 1 --out one/seed-0", "holds a single run"),
        (f"{line} --seeds 1 --out one", "already holds a run"),
        ("resume exp --set lr=1", "is an experiment"),
        ("evaluate exp", "is an experiment"),
    ]:
        status, _, errors = run(command)
        assert (status, message in errors, contents(".")) == (2, True, before), errors
    plan = Path("exp/rondo-experiment.json")
    plan.write_text(plan.read_text().replace('"seed-0"', '"../seed-0"'))
    assert "is damaged" in run("resume exp")[2]


@pytest.mark.parametrize(("runners", "at_once"), [(0, 6), (3, 2), (9, 1)])
def test_a_runs_own_processes_count_against_the_cores(run, started, monkeypatch, runners, at_once):
    def requests(settings):
        return requests_of(settings.model_copy(update={"num_env_runners": runners}))

    monkeypatch.setattr("rondo.experiments.running.requests_of", requests)
    monkeypatch.setattr("rondo.experiments.running.cpu_count", lambda: 6)
    assert f"the first {at_once} of these 7 runs" in run(f"{TRAIN} --seeds 7")[2]


def test_a_terminal_gets_a_row_for_each_run_in_progress(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    overview = Overview(total=4, finished=1)
    overview.ended("a", worker.Report(error="[bold]\x1b[2J"))
    overview.show({"b": worker.Report(1000, 12.34, 0.5), "c": worker.Report()})
    overview.close()
    screen = capsys.readouterr().out
    for text in "1 of 4 runs finished, 1 failed", "1,000  return 12.3", "starting", r"[bold]\x1b":
        assert text in screen


class Moody(Dial):
    """After some steps, it fails or hangs, if the current folder has a file that says so."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 10 and Path(self.extra).exists():
            print(f"about to {self.extra}")
            if self.extra == "fail":
                raise OSError("the simulator is away")
            subprocess.run(["sh", "-c", "echo hanging; sleep 120"])
        return super().step(action)


MOODY = f"train {__name__}:Moody {SMALL} --set env_config.bonus=1 --stop-iterations 6"


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kill_leaves_no_process_and_the_same_command_goes_on(run, started):
    line = f"{MOODY} --sweep env_config.extra=hang,fail --jobs 2 --out exp"
    Path("fail").touch(), Path("hang").touch()
    command, output = [sys.executable, "-m", "rondo", *line.split()], ""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=env, stdout=-1, stderr=subprocess.STDOUT, text=True) as main:
        try:
            while "hanging" not in output or "Failed" not in output:
                output += (text := main.stdout.readline())
                assert text, output
            family = psutil.Process(main.pid).children(recursive=True)
        finally:
            main.kill()
    assert len(family) >= 3 and "[env_config.extra=fail/seed-0] about to fail" in output
    assert re.search("Failed   env_config.extra=fail/seed-0 .*simulator is away", output)

    Path("fail").unlink(), Path("hang").unlink()
    assert run(line)[0] == run(f"{MOODY} --set seed=0 --set env_config.extra=x --out one")[0] == 0
    resumed = "exp/env_config.extra=hang/seed-0"
    assert iterations_of(resumed) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_equal(
        *(rondo.Policy.from_checkpoint(p).get_weights() for p in (resumed, "one"))
    )

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(is_alive, family)))


def interrupt(result):
    """Send the experiment a Ctrl-C, and give it time to pass that on."""
    if result["training_iteration"] == 2:
        os.kill(os.getppid(), signal.SIGINT)
        wait_for(rondo.interrupts.stop_asked.is_set)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_saves_what_is_running_and_starts_nothing_more(run):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    hook = f"--set callbacks_on_train_result={__name__}:interrupt"
    try:
        status, _, errors = run(f"{TRAIN} {hook} --seeds 2 --jobs 1 --stop-iterations 9")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (status, "rondo resume exp" in errors, Path("exp/seed-1").exists()) == (130, True, False)
    assert iterations_of("exp/seed-0") == [1, 2] and Path("exp/seed-0/checkpoints/000002").is_dir()


# In place of a run's program, which is slow to start: the first dies, and the second finishes.
DIES_ONCE = f"""
import os
if not os.path.exists("died"):
    os.mkdir("died"), os.kill(os.getpid(), 9)
print({worker.MARK + json.dumps({"env_steps": 16, "stop_reason": "iterations"})!r})
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_run_that_dies_is_reported_and_the_next_one_finishes(run, monkeypatch):
    monkeypatch.setattr("rondo.experiments.processes._PROGRAM", DIES_ONCE)
    status, out, errors = run(f"{TRAIN} --seeds 2 --jobs 1 --stop-iterations 2")
    runs = json.loads(Path("exp/rondo-experiment.json").read_text())["runs"]
    assert (status, [run["stop_reason"] for run in runs.values()]) == (1, [None, "iterations"])
    assert "Finished seed-1  steps 16" in out
    assert "1 of 2 runs failed:\n  seed-0: Its process got signal 9" in errors
