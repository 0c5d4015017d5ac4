"""Hooks and custom metrics."""

import pytest

from rondo import Callback, ConfigError, PPOConfig
from tests.training.helpers import small


class Recorder(Callback):
    def __init__(self):
        self.calls = []

    def on_algorithm_init(self, *, algorithm, **kwargs):
        self.calls.append(("init", algorithm.iteration))

    def on_episode_start(self, *, episode, **kwargs):
        self.calls.append(("start", len(episode)))

    def on_episode_step(self, *, episode, **kwargs):
        self.calls.append(("step", episode.get_infos(-1)["time"]))

    def on_episode_end(self, *, episode, env, **kwargs):
        self.calls.append(("end", episode.get_return(), env.time))

    def on_evaluate_end(self, *, evaluation_metrics, **kwargs):
        self.calls.append(("evaluated", evaluation_metrics["env_runners"]["episode_returns"]))

    def on_train_result(self, *, result, **kwargs):
        result["calls"] = self.calls

    def get_state(self):
        return {"calls": self.calls}

    def set_state(self, state):
        self.calls = state["calls"]


class Misspelt(Callback):
    def on_episode_ended(self, **kwargs):
        pass


def test_hooks_run_in_order_and_keep_their_state():
    sizes = {"num_envs_per_env_runner": 1, "train_batch_size": 2, "minibatch_size": 2}
    config = small(env_config={"length": 2}, evaluation_interval=1, evaluation_duration=1, **sizes)
    episode = [("start", 0), ("step", 1), ("step", 2), ("end", 4, 2)]
    expected = [("init", 0), *episode, ("start", 0), *episode, ("evaluated", [4])]
    recorder = Recorder()
    with config.callbacks(Recorder).build() as algo, config.callbacks(recorder).build() as other:
        assert algo.train()["calls"] == expected
        other.set_state(algo.get_state())
    assert recorder.calls == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [4.5, 12.5]),
        ({"reduce": "sum"}, [36, 100]),
        ({"reduce": "min"}, [1, 9]),
        ({"reduce": "max"}, [8, 16]),
        ({"window": 10}, [4.5, 11.5]),
    ],
)
def test_custom_metrics(options, expected):
    numbers = iter(range(1, 99))

    def log(metrics_logger):
        metrics_logger.log_value(("own", "count"), next(numbers), **options)

    with small().callbacks(on_episode_end=log).build() as algo:
        assert [algo.train()["env_runners"]["own"]["count"] for _ in expected] == expected


@pytest.mark.parametrize(
    ("key", "value", "options", "message"),
    [
        ("episode_return_mean", 1, {}, "Rondo reports that key"),
        ("own", [1, 2], {}, "one number"),
        ("own", "1", {}, "one number"),
        ("own", 1, {"reduce": "maen"}, "'mean'"),
    ],
)
def test_bad_custom_metrics(key, value, options, message):
    def log(metrics_logger):
        metrics_logger.log_value(key, value, **options)

    config = small().callbacks(on_episode_end=log)
    with config.build() as algo, pytest.raises(ConfigError, match=message):
        algo.train()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"callbacks_class": Misspelt}, "never be called.*'on_episode_end'"),
        ({"on_train_result": lambda trainer: None}, "algorithm, metrics_logger, result.*'trainer'"),
    ],
)
def test_hooks_that_cannot_run_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        small().callbacks(**settings).build()


def test_hooks_get_the_arguments_that_rllib_scripts_name():
    seen = []

    class Named(Callback):
        def on_episode_end(self, *, episode, env_runner, metrics_logger, env, env_index, rl_module):
            seen.append((env_runner.worker_index, list(rl_module)))

        def on_train_result(self, *, algorithm, metrics_logger, result):
            metrics_logger.log_value("twice", 2 * result["training_iteration"])

        def on_env_runners_recreated(self, *, algorithm, env_runner_indices, **kwargs):
            seen.append(env_runner_indices)

    config = PPOConfig().environment("CartPole-v1").env_runners(num_envs_per_env_runner=1)
    with config.training(train_batch_size=128).debugging(seed=0).callbacks(Named).build() as algo:
        assert [algo.train()["twice"] for _ in range(2)] == [2, 4]
        assert seen[0] == (0, ["default_policy"])
        algo.reconfigure({"lr": 1e-4})
        assert [0] not in seen
        algo.reconfigure({"num_envs_per_env_runner": 2})
        assert seen[-1] == [0]
