"""Runners on a Ray cluster of several nodes."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

from rondo import ConfigError, EnvError, RondoError
from rondo.connectors import MeanStdFilter
from rondo.workers.pool import Request
from rondo.workers.starting import workers_for
from tests.algorithms.task import tiny
from tests.distributed.helpers import fragile, restarts
from tests.support import train

pytestmark = pytest.mark.ray


@pytest.fixture
def ray(cluster):
    import ray

    return ray


def nodes_of(algo):
    def node(env):
        import ray

        return ray.get_runtime_context().get_node_id()

    return set(algo.foreach_env(node))


def placement_states(ray):
    return {group["state"] for group in ray.util.placement_group_table().values()}


def test_both_backends_give_the_same_bits_and_take_each_others_checkpoints(
    ray, tmp_path, monkeypatch
):
    config = tiny("PPO", num_env_runners=2, env_to_module=[MeanStdFilter()], lr=0.01)
    on_ray = config.copy().env_runners(env_runner_backend="ray", num_gpus_per_env_runner=0.5)
    with config.build() as here, on_ray.build() as there:
        assert ray.available_resources()["CPU"] == 2
        assert set(there.foreach_env(lambda env: os.environ["CUDA_VISIBLE_DEVICES"])) == {"0"}
        put, shared_refs = ray.put, []
        monkeypatch.setattr(ray, "put", lambda value: shared_refs.append(value) or put(value))
        for algo in here, there:
            train(algo, 3)
        assert len(shared_refs) == 3  # One for each update, and not for each runner.
        np.testing.assert_equal(here.get_weights(), there.get_weights())

        saved = here.save(tmp_path / "process"), there.save(tmp_path / "ray")
        train(here, 2)
        expected = here.get_weights()
        assert there.restore(saved[0])["env_runner_backend"] == ("process", "ray")
        here.restore(saved[1])
        for algo in here, there:
            train(algo, 2)
            np.testing.assert_equal(algo.get_weights(), expected)
    assert ray.is_initialized()  # The user's connection is the user's to end.


@pytest.mark.long
def test_a_new_runner_takes_the_room_of_the_old_and_a_run_outlives_its_node(
    ray, cluster, tmp_path, caplog
):
    doomed = cluster.add_node(num_cpus=5, object_store_memory=2**27)

    def lose_the_node(algorithm):
        if algorithm.iteration == 2:
            assert nodes_of(algorithm) == {doomed.node_id}
            cluster.remove_node(doomed, allow_graceful=False)

    config = fragile(num_env_runners=1, env_runner_backend="ray", num_cpus_per_env_runner=5)
    with config.callbacks(on_train_result=lose_the_node).build() as algo:
        algo.reconfigure({"num_envs_per_env_runner": 4})
        assert len(algo.foreach_env(id)) == 4
        assert ray.available_resources()["CPU"] == 4  # The other node's.
        algo.reconfigure({"placement_timeout_s": 3})
        result = algo.fit(iterations=4, out=tmp_path / "run", progress=False)
        assert doomed.node_id not in nodes_of(algo)
    assert result["num_env_steps_sampled_lifetime"] == 160
    assert restarts(result) in (1, 2)  # Until Ray knows of the loss, it still offers that node.
    assert "no CPU reserved" in caplog.text  # No other node has five.
    assert "Waiting up to 30 s" not in caplog.text


def test_evaluation_outlives_its_actor_and_a_dropped_run_gives_its_room_back(ray):
    def die_in_the_third_episode(env):
        if len(env.seeds) == 3 and env.seeds[0] == 100:
            os._exit(3)

    config = fragile(evaluation_num_env_runners=1, env_runner_backend="ray")
    algo = config.callbacks(on_episode_start=die_in_the_third_episode).build()
    scores = algo.evaluate(5, seed=100, env_config={"pay": 7.0})["env_runners"]
    assert scores["episode_returns"] == [35.0] * 5
    assert restarts(algo.train()) == 1
    assert algo.evaluate(1)["env_runners"]["episode_returns"] == [10.0]

    assert placement_states(ray) - {"REMOVED"} == {"CREATED"}
    del algo
    gc.collect()
    assert placement_states(ray) == {"REMOVED"}


def test_no_room_for_a_replacement_is_a_fault_and_not_a_mistake(ray):
    workers = workers_for(Request("runner", 1, "ray", gpus=2, placement_timeout=0.1))
    for kind in ConfigError, EnvError:
        with pytest.raises(kind, match="cannot place"):
            workers.start({0: (dict, ())})
    workers.close()


def test_a_run_whose_ray_was_shut_down_says_so(ray, monkeypatch):
    workers = workers_for(Request("runner", 1, "ray"))
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with pytest.raises(RondoError, match=r"ray\.shutdown\(\) has ended"):
        workers.share("weights")
    workers.close()


def test_a_request_that_cannot_be_placed_says_so(ray):
    config = fragile(num_env_runners=2, env_runner_backend="ray", num_gpus_per_env_runner=2)
    with pytest.raises(ConfigError, match=r"cannot place 2 of 2 runners.*2 GPU.*1 of 1 GPU free"):
        config.env_runners(placement_timeout_s=0.5).build()
    assert placement_states(ray) == {"REMOVED"}


@pytest.mark.own_ray
@pytest.mark.long
def test_rondo_starts_a_local_ray_and_stops_it():
    script = """
import os, ray, rondo
del os.environ["RAY_USAGE_STATS_ENABLED"]
config = rondo.PPOConfig().environment("CartPole-v1").training(train_batch_size=64)
with config.env_runners(num_env_runners=1, env_runner_backend="ray").build() as algo:
    print(algo.train()["num_env_steps_sampled_lifetime"], ray.is_initialized())
    print(algo.foreach_env(lambda env: os.environ["RAY_USAGE_STATS_ENABLED"])[0])
print(ray.is_initialized())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["64", "True", "0", "False"], done.stderr
