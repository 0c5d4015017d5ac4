"""Checkpoints of format 1, as they were first written, still open."""

import json

import numpy as np
import pytest

import rondo
from rondo import Algorithm, Policy
from tests.checkpoint.helpers import plays
from tests.fixtures.make_format_1 import ENV, FOLDER, NEURAL, make_env
from tests.support import changed_policies, learner_of

RECORDED = json.loads((FOLDER / "recorded.json").read_text())
SEEN = np.array(RECORDED["observations"], np.float32)


@pytest.mark.parametrize(("name", "policy_id"), [("policy", None), *(("run", p) for p in NEURAL)])
def test_a_policy_gives_the_recorded_actions(name, policy_id):
    policy = Policy.from_checkpoint(FOLDER / name, policy_id)
    assert plays(policy, SEEN) == RECORDED["actions"][policy_id or "ppo"]


def test_the_run_trains_on_from_where_it_was(monkeypatch, caplog):
    monkeypatch.setattr(rondo.registry, "registered_envs", {})
    rondo.register_env(ENV, make_env)
    with Algorithm.from_checkpoint(FOLDER / "run") as algo:
        assert algo.config.env_config == {"life": (7, True)}
        assert [len(learner_of(algo, p).feed.replay) for p in ("dqn", "maddpg")] == [30, 30]
        before, result = algo.get_weights(), algo.train()
        assert changed_policies(before, algo.get_weights()) == set(NEURAL)
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (3, 60)
    assert result["learners"]["dqn"]["epsilon"] == 0.5
    for policy_id, own in result["learners"].items():
        assert own["num_gradient_updates_lifetime"] == RECORDED["next_updates"][policy_id]
        assert own["total_loss"] == pytest.approx(RECORDED["next_losses"][policy_id], rel=1e-3)
    assert "restart" not in caplog.text
    assert "afresh" not in caplog.text
    assert not result.get("changes")
