"""Installing policies, long evaluations, and errors in users' functions."""

import copy

import gymnasium
import numpy as np
import pytest

from rondo import ConfigError
from rondo.sampling import playing, policy_collector, starting
from rondo.sampling.data_spec import DataSpec
from rondo.workers.inline import InlineWorkers
from tests.sampling.helpers import group_for, install, policy_of, tables_of
from tests.training.helpers import Ticker, small


def test_a_policy_is_copied_again_only_if_it_has_changed(monkeypatch):
    config = small()
    policy, copies, copied = policy_of(config), [], policy_collector.CollectorSpec.copied
    group, twin = (group_for(config, policy, DataSpec()) for _ in range(2))
    monkeypatch.setattr(
        policy_collector.CollectorSpec, "copied", lambda role: copies.append(role) or copied(role)
    )

    tables_of(group, [3]), tables_of(twin, [3])
    install(group, config, policy, DataSpec())
    assert not copies
    np.testing.assert_equal(*(tables_of(each, [4])[0].columns for each in (group, twin)))
    install(group, config, policy, None)
    install(group, config, policy, DataSpec())
    assert not copies

    policy.set_weights(policy.get_weights())
    install(group, config, policy, DataSpec())
    assert len(copies) == 1
    install(group, config, copy.copy(policy), DataSpec())
    assert len(copies) == 2


@pytest.mark.parametrize("call", ["evaluate", "record"])
def test_a_very_long_episode_is_warned_of_and_played_out(call, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(playing, "LONG_EPISODE", 10)
    with small(env_config={"length": 45}).build() as algo:
        if call == "record":
            algo.record(tmp_path / "data", 1, seed=3)
        else:
            assert algo.evaluate(1, seed=3)["env_runners"]["episode_lengths"] == [45]
    first, second = (message for message in caplog.messages if "has not ended" in message)
    assert "Ticker with seed 3 has not ended after 10 steps" in first and "TimeLimit" in first
    assert "after 40 steps" in second


def test_an_env_with_a_time_limit_is_not_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(playing, "LONG_EPISODE", 10)
    with small(lambda: gymnasium.make("MountainCar-v0", max_episode_steps=20)).build() as algo:
        assert algo.evaluate(1)["env_runners"]["episode_lengths"] == [20]
    assert "has not ended" not in caplog.text


def test_an_error_in_a_mapping_function_has_its_file_and_line():
    def mapping(agent_id, episode):
        return {}[agent_id]

    place = rf"test_runner\.py:{mapping.__code__.co_firstlineno + 1}"
    config = small(policies=["one", "two"], policy_mapping_fn=mapping)
    with pytest.raises(ConfigError, match=f"KeyError.*{place}"), config.build() as algo:
        algo.train()


def test_only_a_replacement_runner_is_told_that_it_is_one(monkeypatch):
    class Knowing(Ticker):
        def __init__(self, config):
            super().__init__(config)
            self.recreated = config.recreated_worker

        def step(self, action):
            if self.place[0] == 2 and not self.recreated:
                raise ConnectionError
            return super().step(action)

    monkeypatch.setattr(starting, "workers_for", lambda *arguments: InlineWorkers())
    with small(Knowing, num_env_runners=2).build() as algo:
        algo.train()
        assert algo.foreach_env(lambda env: env.recreated) == [False, False, True, True]


def test_recording_takes_an_empty_folder_and_refuses_a_url(tmp_path):
    with small().build() as algo:
        algo.record(tmp_path, 1)
        with pytest.raises(ConfigError, match="local path"):
            algo.record("memory://bucket/data", 1)
    assert (tmp_path / "data").is_dir()
