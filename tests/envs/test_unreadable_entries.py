"""An entry that no network can read is named, and `DropEntries` leaves it out."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from gymnasium.vector import AutoresetMode

from rondo import Algorithm, ConfigError, Policy
from rondo.connectors import DropEntries, MeanStdFilter
from tests.envs.helpers import played
from tests.support import DQN, PPO, changed_policies, gathered, record_rows
from tests.toy_envs import AnySpaces, vector_of

SPACE = Dict(view=Box(0, 1, (2,)), mission=Text(9), more=Dict(note=Text(3), dial=Discrete(3)))
TEXTS = ["mission", "more.note"]


def briefed():
    return AnySpaces(SPACE)


@pytest.mark.parametrize("connectors", [[], [MeanStdFilter()], [DropEntries("more")]])
def test_the_entry_and_the_remedy_are_named(start, connectors):
    with pytest.raises(ConfigError, match=r"'mission' \(a Text\).*DropEntries\(\['mission'"):
        start(PPO, briefed, env_to_module=connectors)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("mision", "Did you mean 'mission'"),
        (["mission", "more", "view"], "empty"),
        ([], "a key or a list"),
        (3, "a key or a list"),
    ],
)
def test_bad_keys_are_refused(start, keys, message):
    with pytest.raises(ConfigError, match=message):
        start(PPO, briefed, env_to_module=[DropEntries(keys)])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_may_hold_text(mode):
    seen, _ = played(vector_of(briefed, mode))
    assert all(sight.obs["view"].all() and not sight.obs["mission"].size for sight in seen)


def test_the_learner_sees_the_rest(build):
    algo = build(briefed, env_to_module=[DropEntries([*TEXTS, "more.dial"])])
    rows = record_rows(algo)
    algo.train()
    views = [tuple(obs["view"].tolist()) for obs in gathered(algo, "acted_on")]
    assert sorted(row.obs for row in rows["default_policy"]) == sorted(views)


def test_it_combines_with_runners_replay_checkpoints_and_export(start, tmp_path):
    connectors = [{"DropEntries": {"keys": TEXTS}}, "MeanStdFilter"]
    algo = start(DQN, briefed, env_to_module=connectors, num_env_runners=1, compute="torch")
    algo.train()
    saved = algo.save_to_path(tmp_path / "saved")
    algo.train()
    with Algorithm.from_checkpoint(saved, trusted=True) as resumed:
        resumed.train()
        assert not changed_policies(algo.get_weights(), resumed.get_weights())

    policy = Policy.from_checkpoint(saved)
    session = onnxruntime.InferenceSession(policy.export_onnx(tmp_path / "policy.onnx"))
    for obs in gathered(algo, "acted_on")[:10]:
        numbers = {"obs.view": obs["view"][None], "obs.more.dial": np.array([obs["more"]["dial"]])}
        empty = np.zeros((1, 0), np.float32)
        feeds = {entry.name: numbers.get(entry.name, empty) for entry in session.get_inputs()}
        bare = {"view": obs["view"], "more": {"dial": obs["more"]["dial"]}}
        assert policy.act(obs) == policy.act(bare) == session.run(None, feeds)[0][0]
