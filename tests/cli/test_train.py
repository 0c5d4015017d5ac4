"""The `rondo` command, called in this process where that is enough."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import rondo

SMALL = "--set train_batch_size=64 --set num_envs_per_env_runner=2"
BROKEN_ENV = """
from gymnasium.envs.classic_control import CartPoleEnv

class Broken(CartPoleEnv):
    def step(self, action):
        raise OSError("the simulator is away")
"""


@pytest.mark.parametrize(
    ("line", "expected"), [("--help", "train"), ("train --help", "--stop-return")]
)
def test_help_needs_nothing_heavy(line, expected):
    command = [sys.executable, "-X", "importtime", "-m", "rondo", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert expected in done.stdout
    assert imported & {"typer", "torch", "numba", "gymnasium"} == {"typer"}


def test_version(run):
    assert run("--version") == (0, f"{rondo.__version__}\n", "")


def test_training_prints_plain_lines_and_says_where_each_run_went(run):
    for runs in 1, 2:
        status, out, _ = run(f"train CartPole-v1 {SMALL} --stop-steps 1.9e2")
        title, *_, last, reason, place = out.splitlines()
        assert (status, title) == (0, "PPO on CartPole-v1")
        assert re.match(r"iteration 3  steps 192  return \d+\.\d", last)
        assert reason.startswith("Reached the step limit after 192 steps")
        assert "\x1b" not in out
        folder = Path(place.removeprefix("The run is in "))
        assert len((folder / "metrics.jsonl").read_text().splitlines()) == 3
        assert len(list(Path("runs").iterdir())) == runs


def test_a_file_takes_overrides_and_a_run_repeats_from_its_own_config(run):
    Path("a.yaml").write_text(
        "env: Pendulum-v1\nlr: 3e-4\nenv_config: {g: 1, max_episode_steps: 9}"
    )
    first = run(f"train a.yaml {SMALL} --set env_config.g=2 --stop-return -999 --out a")
    assert "Reached the return after 64 steps" in first[1]
    assert run("train a/config.yaml --stop-iterations 1 --out b")[0] == 0
    config = rondo.AlgorithmConfig.from_yaml("b/config.yaml")
    assert (config.lr, config.env_config) == (3e-4, {"g": 2, "max_episode_steps": 9})
    a, b = (json.loads(Path(name, "metrics.jsonl").read_text()) for name in "ab")
    assert (a["learners"], a["env_runners"]) == (b["learners"], b["env_runners"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Cartpol-v1", "'CartPole-v1'"),
        ("missing.yaml", "Cannot read missing.yaml"),
        ("old/config.yaml", "must hold settings"),
        ("CartPole-v1 --algorithm PP0", "'PPO'"),
        ("CartPole-v1 --set gama=1", "'gamma'"),
        ("CartPole-v1 --set lr=.nan", "lr cannot be nan"),
        ("CartPole-v1 --set lr", "KEY=VALUE"),
        ("CartPole-v1 --set minibatch_size=99999", "larger than train_batch_size"),
        ("Pendulum-v1 --set env_config.gg=1", "'g'"),
        ("CartPole-v1 --stop-steps -5", "-5"),
        ("CartPole-v1 --stop-return nan", "finite"),
        ("CartPole-v1 --stop-steps many", "--stop-steps"),
        ("CartPole-v1 --out old", "already holds a run"),
        ("CartPole-v1 --out old/config.yaml/run", "Cannot write"),
    ],
)
def test_a_mistake_is_status_2_and_writes_nothing(run, line, message):
    Path("old").mkdir()
    Path("old/config.yaml").write_text("precious")
    status, out, errors = run(f"train {line} --stop-iterations 1")
    assert (status, out) == (2, "")
    assert message in errors
    assert "Traceback" not in errors
    assert sorted(Path().rglob("*")) == [Path("old"), Path("old/config.yaml")]
    assert Path("old/config.yaml").read_text() == "precious"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: CartPole-v1\ngama: 1", "été.yaml, line 2: "),
        ("lr: 1\nenv: Cartpol-v1", "See été.yaml, line 2 (env)."),
        ("env: Pendulum-v1\nenv_config:\n  gg: 1", "line 3 (env_config.gg)"),
        ("env: CartPole-v1\nminibatch_size: 1e5", "line 2 (minibatch_size)"),
        (
            "env: CartPole-v1\nevaluation_config:\n  explor: yes",
            "line 3 (evaluation_config.explor)",
        ),
    ],
)
def test_a_mistake_in_a_file_has_its_line(run, text, message):
    Path("été.yaml").write_text(text)
    status, _, errors = run("train été.yaml --stop-iterations 1")
    assert status == 2
    assert message in errors


def test_typed_values_and_accents_through_a_whole_run(run):
    Path("été.JSON").write_text('{\n\t"env": "FrozenLake-v1"\n}', encoding="utf-16")
    typed = "--algorithm ppo --set env_config.is_slippery=no --stop-iterations 1e0"
    assert run(f"train été.JSON {SMALL} {typed} --out année")[0] == 0
    assert "after 128 steps" in run("resume année --stop-steps 1_00")[1]
    assert rondo.AlgorithmConfig.from_checkpoint("année").env_config == {"is_slippery": False}


@pytest.mark.parametrize("runners", [0, 1])
def test_an_env_in_this_folder_that_raises_is_located(run, runners):
    module = f"broken_env_{runners}"
    Path(f"{module}.py").write_text(BROKEN_ENV)
    layout = f"--set num_env_runners={runners} --set max_num_env_runner_restarts=0"
    status, _, errors = run(f"train {module}:Broken {SMALL} {layout}")
    assert status == 2
    assert "the simulator is away" in errors
    assert f"{module}.py:6" in errors
    assert ("Traceback" in errors) == bool(runners)  # No debugger can reach another process.


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_a_live_panel_until_ctrl_c(tmp_path):
    ours, theirs = os.openpty()
    line = f"-m rondo train CartPole-v1 {SMALL} --stop-seconds 60 --out run"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        screen, interrupted = b"", False
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                screen += chunk
                if b"curve" in screen and not interrupted:
                    process.send_signal(signal.SIGINT)
                    interrupted = True
    text = screen.decode()
    assert process.returncode == 130, text
    assert "Interrupted. Go on with: rondo resume run" in text
    assert "Traceback" not in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")  # The cursor is visible again.
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert json.loads(lines[-1])["training_iteration"] == len(lines)
