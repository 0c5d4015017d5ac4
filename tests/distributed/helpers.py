"""An env that can be told to fail, and what the tests of several processes share."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

from rondo.sampling import starting
from rondo.workers.inline import InlineWorkers
from tests.training.helpers import Ticker, small


class Fragile(Ticker):
    """Fails in the way that `fault` names, once `grace` more steps are taken; or, if it belongs to
    runner 2, on every step while the file `curse` exists."""

    fault, grace, delay = None, 0, 0.0

    def __init__(self, config):
        super().__init__(config)
        self.curse = config.get("curse")

    def step(self, action):
        self.grace -= 1
        if self.curse and self.place[0] == 2 and Path(self.curse).exists():
            raise RuntimeError("the simulator is cursed")
        if self.fault and self.grace < 0:
            FAULTS[self.fault]()
        time.sleep(self.delay)
        return super().step(action)


def lose_the_connection():
    raise ConnectionError("the simulator went away")


FAULTS = {
    "raises": lose_the_connection,
    "hangs": lambda: time.sleep(600),
    "hangs in native code": lambda: ctypes.PyDLL(None).sleep(600),  # Holding the interpreter.
}


def fragile(**settings):
    return small(Fragile, **settings)


def run_runners_inline(monkeypatch):
    """For tests of what lies above the workers, since a process takes seconds to start."""
    monkeypatch.setattr(starting, "workers_for", lambda *arguments: InlineWorkers())


def plant(algo, fault, runner, grace=3, evaluation=False):
    def arm(env):
        if env.place == (runner, 0):
            env.fault, env.grace = fault, grace

    algo.foreach_env(arm, evaluation=evaluation)


def pids(algo):
    return list(dict.fromkeys(algo.foreach_env(lambda env: os.getpid())))


def restarts(result):
    return result["fault_tolerance"]["num_remote_worker_restarts"]


def assert_close(one, other, tolerance=2e-5):
    for policy_id, weights in one.items():
        for name, values in weights.items():
            np.testing.assert_allclose(values, other[policy_id][name], atol=tolerance, rtol=0)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def survivors(processes, timeout=30):
    deadline = time.monotonic() + timeout
    while (left := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left
