"""What holds for all of the algorithms alike."""

import json

import numpy as np
import onnxruntime
import pytest

from rondo import Algorithm, Policy
from rondo.connectors import MeanStdFilter
from rondo.registry import ALGORITHMS
from tests.support import changed_policies, gathered, train

CASES = [
    (name, kind)
    for name in ALGORITHMS
    for kind in ("masked", "box")
    if (name, kind) not in [("DQN", "box"), ("QMIX", "box"), ("TD3", "masked"), ("TQC", "masked")]
]
# A case for each class of network.
EXPORTED = [("MARWIL", "box"), ("DQN", "masked"), ("SAC", "box"), ("TD3", "box")]


def outcome(result):
    return {key: result[key] for key in ("learners", "env_runners", "training_iteration")}


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_run_resumes_exactly_takes_changes_and_gives_a_portable_policy(name, kind, run, tmp_path):
    algo = run(name, kind, env_to_module=[MeanStdFilter()])
    algo.train()  # Three replay updates, so it stops between two of TD3's actor.
    path, saved = algo.save(tmp_path / "saved"), algo.get_weights()

    returns = algo.evaluate(episodes=3, seed=5)["env_runners"]["episode_returns"]
    obs, infos, actions, rewards = zip(*gathered(algo, "log", evaluation=True), strict=True)
    assert returns == pytest.approx(np.reshape(rewards, (3, 4)).sum(1), abs=1e-5)
    policy = Policy.from_checkpoint(path)
    np.testing.assert_allclose(list(map(policy.act, obs, infos)), actions, atol=1e-4)
    for seen, info in zip(obs, infos, strict=True):
        explored = policy.act(seen, info, explore=True)
        assert policy.action_space.contains(explored)
        assert kind == "box" or info["action_mask"][explored]

    onward = train(algo, 2)
    json.dumps(onward, allow_nan=False)
    assert onward["num_env_steps_sampled_lifetime"] == 90
    with Algorithm.from_checkpoint(path) as resumed:
        assert outcome(train(resumed, 2)) == outcome(onward)
        assert not changed_policies(resumed.get_weights(), algo.get_weights())

    def distance(run):
        now, then = run.get_weights()["default_policy"], saved["default_policy"]
        return max(np.abs(now[key] - then[key]).max() for key in now if key.endswith("weight"))

    with Algorithm.from_checkpoint(path, {"lr": 1e-7}) as slow:
        assert slow.train()["learners"]["default_policy"]["lr"] == 1e-7
        assert distance(slow) < 1e-5 < distance(algo)
        assert slow.reconfigure({"lr": 0.05}) == {"lr": (1e-7, 0.05)}
        assert slow.train()["learners"]["default_policy"]["lr"] == 0.05
        assert distance(slow) > 0.01


@pytest.mark.parametrize(("name", "kind"), EXPORTED)
@pytest.mark.long
def test_an_export_acts_as_the_policy_does(name, kind, run, tmp_path):
    algo = run(name, kind)
    algo.train()
    # Large weights, so that a missing tanh or clip shows.
    weights, random = algo.get_weights()["default_policy"], np.random.default_rng(0)
    large = {key: random.normal(0, 0.4, w.shape).astype(w.dtype) for key, w in weights.items()}
    algo.set_weights({"default_policy": large})
    algo.evaluate(episodes=5, seed=0)
    obs, infos, actions, _ = zip(*gathered(algo, "log", evaluation=True), strict=True)
    inputs = {"obs": np.array(obs)}
    session = onnxruntime.InferenceSession(algo.get_policy().export_onnx(tmp_path / "policy.onnx"))
    if kind == "masked":
        (entry,) = [entry for entry in session.get_inputs() if entry.name == "action_mask"]
        dtype = {"tensor(bool)": bool, "tensor(float)": np.float32}.get(entry.type, np.int8)
        inputs["action_mask"] = np.array([info["action_mask"] for info in infos], dtype)
    assert len(np.unique(actions)) > 2
    np.testing.assert_allclose(session.run(["action"], inputs)[0], actions, atol=1e-4)
