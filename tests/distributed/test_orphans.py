"""Nothing outlives a killed main process: no runner, no child of an env, and no local Ray."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.distributed.helpers import is_running, survivors

SCRIPT = """
import ctypes, os, subprocess, sys
import gymnasium, rondo

class Simulated(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    stuck = False

    def __init__(self):
        self.simulator = subprocess.Popen(["sleep", "600"])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.stuck:
            print("stuck", flush=True)
            ctypes.PyDLL(None).sleep(600)
        return 0, 7.0, True, False, {}

config = rondo.PPOConfig().environment(Simulated).training(train_batch_size=32)
config.env_runners(num_env_runners=1, num_envs_per_env_runner=1, env_runner_backend=sys.argv[1])
algo = config.build()
algo.train()
algo.foreach_env(lambda env: setattr(env, "stuck", True))
algo.train()
"""


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return [*children, *(further for child in children for further in descendants(child))]


@pytest.mark.own_ray
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "backend", ["process", pytest.param("ray", marks=[pytest.mark.ray, pytest.mark.long])]
)
def test_no_process_outlives_a_killed_main_one(backend):
    with subprocess.Popen(
        [sys.executable, "-u", "-c", SCRIPT, backend], stdout=subprocess.PIPE, text=True
    ) as main:
        try:
            assert any("stuck" in line for line in main.stdout)
            started = descendants(main.pid)
            names = [Path(f"/proc/{pid}/comm").read_text().strip() for pid in started]
        finally:
            main.kill()
    assert "sleep" in names and (backend == "ray") == ("raylet" in names)
    left = {pid: names[started.index(pid)] for pid in survivors(started)}
    for pid in filter(is_running, left):
        os.kill(pid, signal.SIGKILL)
    assert not left
