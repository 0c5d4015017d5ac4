"""Diagnostics in a run: their warnings, their logs, resuming, and silencing."""

import json

import numpy as np
import pytest

from rondo import Algorithm, ConfigError
from rondo.diagnostics.monitor import Monitor
from tests.diagnostics.helpers import OFF, config_of, listed
from tests.toy_envs import Life, ParallelGame

LARGE = {"dials": {"units": 1e3}, **OFF}


def test_one_warning_in_a_run_that_is_logged_and_resumed(tmp_path, caplog):
    with config_of(**LARGE).build() as algo:
        assert algo.fit(iterations=0, progress=False)["diagnostics"] == []
        algo.fit(iterations=2, out=tmp_path / "run", progress=False)
    with Algorithm.from_checkpoint(tmp_path / "run", trusted=True) as algo:
        result = algo.fit(iterations=3, out=tmp_path / "run", progress=False)
    (found,) = result["diagnostics"]
    assert found.keys() == {"code", "message"}
    assert caplog.messages == [f"{found['message']} [observation_scale]"]
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["diagnostics"] for line in lines] == [[found]] * 3


def test_a_resumed_run_keeps_its_evidence_and_a_state_without_any_starts_afresh():
    config = config_of("DQN", dials={"pay": 0.0})
    with config.build() as algo, config.build() as resumed:
        algo.fit(iterations=4, progress=False)
        resumed.set_state(state := algo.get_state())
        assert resumed.train()["diagnostics"] == algo.train()["diagnostics"] != []
        del state["loop"]["diagnostics"]
        resumed.set_state(state)
        assert resumed.train()["diagnostics"] == []


def test_a_silenced_diagnostic_is_neither_listed_nor_warned_of(caplog):
    config = config_of(**LARGE).reporting(silenced_diagnostics=["observation_scale", "slow_envs"])
    with config.build() as algo:
        assert not listed(algo.train()) and not caplog.messages
        algo.reconfigure({"silenced_diagnostics": ["slow_envs"]})
        assert list(listed(algo.train())) == ["observation_scale"]
    assert len(caplog.messages) == 1
    with pytest.raises(ConfigError, match="no_reward"):
        config.reporting(silenced_diagnostics=["no_rewards"])


def test_policies_with_the_same_fault_share_an_entry_and_a_warning(caplog):
    class Large(ParallelGame):
        def view(self, agent):
            return super().view(agent) * 1e3

    lives, mapping = dict.fromkeys("abc", Life(0, 5)), {agent: agent for agent in "abc"}
    with config_of("A2C", lambda: Large(lives), policy_mapping=mapping, **OFF).build() as algo:
        (found,) = algo.train()["diagnostics"]
    assert found["message"].startswith("Policy 'a' ")
    assert found["message"].endswith("The same goes for policies 'b', 'c'.")
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_diagnostics_do_not_change_the_weights(algorithm, monkeypatch):
    def weights():
        with config_of(algorithm, dials={"units": 1e3, "box": True}, **OFF).build() as algo:
            return listed(algo.fit(iterations=2, progress=False)), algo.get_weights()

    found, watched = weights()
    monkeypatch.setattr(Monitor, "observe", lambda *_: None)
    monkeypatch.setattr(Monitor, "diagnose", lambda *_: [])
    assert found
    np.testing.assert_equal(weights(), ({}, watched))
