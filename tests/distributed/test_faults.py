"""Runners that raise, exit or hang.

Each takes seconds to start, so the tests share them. Faults are handled once, above the backends,
so a backend gets only the cases that reach its own code. `test_ray.py` has actors that exit.
"""

import os
import signal
import time

import numpy as np
import pytest

from rondo import Algorithm, AlgorithmConfig, EnvError, RondoError
from rondo.connectors import MeanStdFilter
from tests.algorithms.task import tiny
from tests.distributed.helpers import (
    Fragile,
    fragile,
    pids,
    plant,
    restarts,
    run_runners_inline,
    survivors,
)
from tests.support import train


def note_statistics(rl_module, metrics_logger):
    weights = rl_module["default_policy"].get_weights()
    (count,) = (weights[name] for name in weights if name.endswith("count"))
    metrics_logger.log_value("observations_known", float(count))


class OnEachBackend:
    """A subclass names its `backend` and a `fault`. Its last test leaves a runner down."""

    @pytest.fixture(scope="class")
    @classmethod
    def algo(cls, request):
        if cls.backend == "ray":
            request.getfixturevalue("cluster")
        config = fragile(
            num_env_runners=2,
            env_runner_backend=cls.backend,
            env_to_module=[MeanStdFilter()],
            lr=0.0,
        )
        with config.build() as algo:
            # All of this comes after the runners were made, so a replacement must be told of it.
            algo.reconfigure({"env_config.pay": 3.0, "callbacks_on_episode_end": note_statistics})
            weights = algo.get_weights()
            weights["default_policy"]["policy_head.0.bias"][:] = -50, 50
            algo.set_weights(weights)
            algo.train()
            yield algo

    def test_a_failed_runner_is_replaced_as_it_stood(self, algo, caplog):
        heard = []

        def hear(algorithm, env_runner_indices, is_evaluation):
            unused = algorithm.foreach_env(lambda env: not env.seeds)
            heard.append((env_runner_indices, is_evaluation, unused))
            with pytest.raises(RondoError, match="middle of an iteration"):
                algorithm.reconfigure({"num_env_runners": 1})

        timeout = 1.0 if self.fault == "hangs" else None
        algo.reconfigure({"sample_timeout_s": timeout, "callbacks_on_env_runners_recreated": hear})
        before, (first, second) = algo.train(), pids(algo)
        old_seeds = algo.foreach_env(lambda env: env.seeds)[2:]
        plant(algo, self.fault, runner=2)
        result = algo.train()
        algo.reconfigure({"sample_timeout_s": None, "callbacks_on_env_runners_recreated": None})

        assert result["fault_tolerance"]["num_healthy_workers"] == 2
        assert restarts(result) == restarts(before) + 1
        assert result["env_runners"]["num_env_steps_sampled"] == 40
        assert result["learners"]["default_policy"]["num_module_steps_trained"] == 40
        assert heard == [([2], False, [False, False, True, True])]
        assert "Runner 2, which runs Fragile" in caplog.text
        assert pids(algo)[0] == first and pids(algo)[1] != second and not survivors([second])
        assert algo.foreach_env(lambda env: (env.pay, env.actions))[2:] == [(3.0, [1] * 10)] * 2
        known = [each["env_runners"]["observations_known"] for each in (before, result)]
        assert known[1] > known[0] + 30
        seeds = np.concatenate(old_seeds + algo.foreach_env(lambda env: env.seeds))
        assert len(set(seeds)) == len(seeds)

    def test_an_error_in_a_hook_has_its_file_and_line(self, algo):
        algo.reconfigure({"callbacks_on_episode_start": lambda episode: 1 / 0})
        with pytest.raises(
            Exception, match=r"(?s)division by zero.*test_faults\.py(:|\", line )\d+"
        ):
            algo.train()
        algo.reconfigure({"callbacks_on_episode_start": None})


@pytest.mark.xdist_group("process faults")
class TestProcesses(OnEachBackend):
    backend, fault = "process", "raises"

    def test_a_slow_fragment_is_no_hang(self, algo):
        before = algo.train()
        algo.reconfigure({"sample_timeout_s": 1.0})
        algo.foreach_env(lambda env: setattr(env, "delay", 0.08))  # 1.6 s for its 20 steps.
        assert restarts(algo.train()) == restarts(before)
        algo.foreach_env(lambda env: setattr(env, "delay", 0.0))
        algo.reconfigure({"sample_timeout_s": None})

    def test_a_function_that_hangs_is_reported_and_not_run_again(self, algo):
        before = algo.train()
        algo.reconfigure({"sample_timeout_s": 1.0})
        place = r"(?s)foreach_env hung.*runner 2.*sample_timeout_s.*time\.sleep\(600"
        with pytest.raises(EnvError, match=place):
            algo.foreach_env(lambda env: time.sleep(600 if env.place == (2, 1) else 0))
        algo.reconfigure({"sample_timeout_s": None})
        assert restarts(algo.train()) == restarts(before) + 1

    def test_evaluation_in_the_main_process_outlives_an_error_if_the_run_has_runners(self, algo):
        plant(algo, "raises", runner=0, grace=7, evaluation=True)
        assert algo.evaluate(4)["env_runners"]["episode_returns"] == [15.0] * 4

    def test_with_restarts_off_the_first_error_is_raised(self, algo):
        algo.reconfigure({"restart_failed_env_runners": False})
        plant(algo, "raises", runner=1)
        with pytest.raises(EnvError, match="the simulator went away"):
            algo.train()
        with pytest.raises(EnvError, match=r"Runner \d.*exited.*restart_failed_env_runners is off"):
            algo.foreach_env(lambda env: os._exit(3))


@pytest.mark.ray
@pytest.mark.long
class TestRay(OnEachBackend):
    backend, fault = "ray", "hangs"

    def test_with_restarts_off_an_error_is_raised_and_a_hang_has_its_place(self, algo):
        algo.reconfigure({"restart_failed_env_runners": False})
        plant(algo, "raises", runner=1)
        with pytest.raises(EnvError, match="the simulator went away"):
            algo.train()
        algo.reconfigure({"sample_timeout_s": 1.0})
        place = r"(?s)foreach_env hung.*runner 2.*sample_timeout_s.*time\.sleep\(600"
        with pytest.raises(EnvError, match=place):
            algo.foreach_env(lambda env: time.sleep(600 if env.place == (2, 1) else 0))


@pytest.fixture(scope="module")
def streaming():
    config = AlgorithmConfig.from_dict({"algorithm": "IMPALA", "env": Fragile, "seed": 0})
    config.env_runners(num_env_runners=1, num_envs_per_env_runner=2).training(train_batch_size=40)
    with config.reporting(min_sample_timesteps_per_iteration=120).build() as algo:
        yield algo


@pytest.mark.xdist_group("streaming faults")
class TestStreaming:
    def test_a_runner_killed_between_iterations_is_replaced(self, streaming):
        streaming.train()
        os.kill(pids(streaming)[0], signal.SIGKILL)
        result = streaming.train()
        assert (restarts(result), result["env_runners"]["num_env_steps_sampled"]) == (1, 120)

    def test_a_hang_that_holds_the_interpreter_is_noticed(self, streaming):
        (stuck,), before = pids(streaming), streaming.train()
        streaming.reconfigure({"sample_timeout_s": 0.5})
        plant(streaming, "hangs in native code", runner=1)
        assert restarts(streaming.train()) == restarts(before) + 1
        assert not survivors([stuck])

    def test_past_the_bound_a_hang_is_reported_with_its_place(self, streaming):
        streaming.reconfigure({"max_num_env_runner_restarts": 0, "sample_timeout_s": 0.5})
        plant(streaming, "hangs", runner=1)
        place = r"(?s)hung.*sample_timeout_s.*max_num_env_runner_restarts.*time\.sleep\(600\)"
        with pytest.raises(EnvError, match=place):
            streaming.train()


def test_a_lasting_fault_ends_in_the_users_traceback_after_a_checkpoint(tmp_path, monkeypatch):
    run_runners_inline(monkeypatch)
    curse = tmp_path / "curse"
    with fragile(num_env_runners=2, env_config={"curse": str(curse)}).build() as algo:
        algo.reconfigure({"num_consecutive_env_runner_failures_tolerance": 1})
        before = algo.train()
        curse.touch()
        trace = r'(?s)2 times in a row.*raise RuntimeError\("the simul'
        with pytest.raises(EnvError, match=trace):
            algo.fit(out=tmp_path / "run", progress=False)
        curse.unlink()

        alone = {"num_env_runners": 0}
        with Algorithm.from_checkpoint(tmp_path / "run", alone, trusted=True) as saved:
            np.testing.assert_equal(saved.get_weights(), algo.get_weights())
            result = saved.train()
        assert result["training_iteration"] == before["training_iteration"] + 1
        assert restarts(result) == restarts(before) + 1
        assert algo.train()["env_runners"]["num_env_steps_sampled"] == 40


def test_a_run_with_no_runners_saves_before_it_raises(tmp_path):
    with fragile().build() as algo:
        plant(algo, "raises", runner=0, grace=70)
        with pytest.raises(EnvError, match="went away"):
            algo.fit(out=tmp_path / "run", progress=False)
    with Algorithm.from_checkpoint(tmp_path / "run", trusted=True) as saved:
        assert saved.iteration == 3


@pytest.mark.parametrize("name", ["DQN", "A3C", "MAPPO"])
def test_other_algorithms_outlive_faults_of_all_runners_at_once(name, monkeypatch):
    run_runners_inline(monkeypatch)
    with tiny(name, Fragile, num_env_runners=2).build() as algo:
        before = algo.train()
        for runner in 1, 2:
            plant(algo, "raises", runner)
        result = train(algo, 4)
    assert restarts(result) == 2
    assert result["num_env_steps_trained_lifetime"] > before["num_env_steps_trained_lifetime"]
