"""Runners in local processes. Each takes seconds to start, so the tests share them."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest

from rondo import ConfigError, EnvError
from tests.training.helpers import small, untimed

# No `__main__` guard, and an env class that no other process can import.
SCRIPT = """
import os, time
import gymnasium, rondo

class Own(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    stuck = False

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.stuck:
            print("stuck", flush=True)
            time.sleep(600)
        return 0, 7.0, True, False, {}

print("started", flush=True)
config = rondo.PPOConfig().environment(Own).env_runners(num_env_runners=1)
algo = config.training(train_batch_size=32).build()
print(algo.train()["env_runners"]["episode_return_mean"], flush=True)
algo.foreach_env(lambda env: setattr(env, "stuck", True))
algo.train()
"""


def log_runner(env, metrics_logger):
    metrics_logger.log_value("runner", env.place[0])


@pytest.fixture(scope="module")
def algo():
    config = small(num_env_runners=2, env_config={"length": 7}, lr=0.01)
    with config.callbacks(on_episode_end=log_runner).build() as algo:
        pids = set(algo.foreach_env(lambda env: os.getpid()))
        yield algo
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_every_runner_samples_and_reports(algo):
    assert algo.foreach_env(lambda env: env.place) == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert len(set(algo.foreach_env(lambda env: os.getpid())) - {os.getpid()}) == 2
    result = algo.train()
    assert result["fault_tolerance"]["num_healthy_workers"] == 2
    runners = result["env_runners"]
    assert (runners["num_env_steps_sampled"], runners["episode_return_mean"]) == (40, 14)
    assert runners["runner"] == 1.5
    seeds = np.concatenate(algo.foreach_env(lambda env: env.seeds))
    assert len(set(seeds)) == len(seeds) >= 8


def test_a_state_continues_bit_for_bit(algo):
    algo.train()
    state = algo.get_state()
    results, weights = [untimed(algo.train()) for _ in range(3)], algo.get_weights()
    algo.set_state(state)
    assert [untimed(algo.train()) for _ in range(3)] == results
    np.testing.assert_equal(algo.get_weights(), weights)


def test_runners_act_with_the_latest_weights(algo):
    original, state = algo.get_state(), algo.get_state()
    state["policies"]["default_policy"]["network"]["policy_head.0.bias"][:] = -50, 50
    algo.set_state(state)
    algo.train()
    assert algo.foreach_env(lambda env: env.actions[-10:]) == [[1] * 10] * 4
    algo.set_state(original)


def test_an_env_error_arrives_and_the_runners_go_on(algo):
    algo.foreach_env(lambda env: setattr(env, "pay", np.nan if env.place == (2, 1) else 2.0))
    with pytest.raises(EnvError, match=r"(?s)Ticker.*reward.*In runner 2"):
        algo.train()
    algo.foreach_env(lambda env: setattr(env, "pay", 2.0))
    assert algo.train()["env_runners"]["episode_return_mean"] == 14


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda env: 1 / 0, ZeroDivisionError, "In runner"),
        (lambda env: threading.Lock(), ConfigError, "cannot send its answer"),
        (threading.Lock().acquire, ConfigError, "cannot be copied"),
    ],
)
def test_a_failed_call_leaves_no_stale_answer(algo, function, error, message):
    with pytest.raises(error, match=message):
        algo.foreach_env(function)
    assert algo.foreach_env(lambda env: env.length) == [7] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_an_unguarded_program_trains_and_after_ctrl_c_leaves_no_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as main:
        try:
            assert [main.stdout.readline() for _ in range(3)] == ["started\n", "7.0\n", "stuck\n"]
            os.killpg(main.pid, signal.SIGINT)
            # Every descendant holds these pipes, so they end only when the last one has gone.
            _, errors = main.communicate(timeout=60)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(main.pid, signal.SIGKILL)
            raise
    assert errors.count("Traceback") == 1, errors
