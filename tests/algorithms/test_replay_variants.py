"""What holds for every algorithm holds for each variant of the replay learners."""

import numpy as np
import onnxruntime
import pytest

from benchmarks.envs.bit_flip import BitFlip
from rondo import Algorithm, Policy
from rondo.connectors import RandomNetworkDistillation
from tests.algorithms.replay_helpers import config_of
from tests.algorithms.test_memory_with_replay import GRU, LSTM
from tests.algorithms.test_several_choices import Lock
from tests.support import changed_policies, train

PRIORITIZED = {"replay_buffer_config": {"type": "prioritized"}}
RAINBOW = {"num_atoms": 11, "v_min": 0, "v_max": 50, "noisy": True, **PRIORITIZED}
HINDSIGHT = {"replay_buffer_config": {"type": "hindsight"}, "env_config": {"bits": 4}}
VARIANTS = {
    "recurrent DQN": (
        "DQN",
        "CartPole-v1",
        {"model_config": LSTM, "burn_in_len": 2, **PRIORITIZED},
    ),
    "recurrent TQC": ("TQC", "Pendulum-v1", {"model_config": GRU, "n_quantiles": 4}),
    "Rainbow": ("DQN", "CartPole-v1", RAINBOW),
    "recurrent Rainbow": ("DQN", Lock, {"model_config": GRU, **RAINBOW}),
    "hindsight": ("SAC", BitFlip, HINDSIGHT),
    "curiosity": ("DQN", "CartPole-v1", {"learner": [RandomNetworkDistillation()]}),
    "several choices": ("SAC", Lock, {}),
}


def variant(name, **more):
    algorithm, env, settings = VARIANTS[name]
    return config_of(algorithm, env, **settings, **more)


@pytest.mark.parametrize("name", VARIANTS)
def test_it_resumes_exactly_takes_changes_and_its_policy_travels(name, tmp_path):
    with variant(name).build() as algo:
        train(algo, 2)
        algo.save(tmp_path / "saved")
        with Algorithm.from_checkpoint(tmp_path / "saved") as resumed:
            for run in algo, resumed:
                run.reconfigure({"lr": 0.01, "n_step": 2, "replay_buffer_config": {"capacity": 99}})
            before = algo.get_weights()
            results = [train(run, 2) for run in (algo, resumed)]
            assert changed_policies(before, algo.get_weights())
            assert not changed_policies(algo.get_weights(), resumed.get_weights())
            assert results[0]["learners"] == results[1]["learners"]
        policy = algo.get_policy()
        policy.save(tmp_path / "policy")
        actors = policy.actor(), Policy.from_checkpoint(tmp_path / "policy").actor()
        policy.observation_space.seed(0)
        for obs in (policy.observation_space.sample() for _ in range(5)):
            np.testing.assert_array_equal(*(actor.act(obs) for actor in actors))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["recurrent TQC", "recurrent Rainbow"])
@pytest.mark.long
def test_it_exports_with_its_memory(name, tmp_path):
    with variant(name).build() as algo:
        algo.train()
        algo.get_policy().export_onnx(tmp_path / "policy.onnx")  # Which compares the two.
    inputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()
    assert [1, 16] in [[1, *one.shape[1:]] for one in inputs]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hindsight", "recurrent Rainbow"])
def test_it_learns_from_a_runner_process(name):
    with variant(name, num_env_runners=1).build() as algo:
        before = algo.get_weights()
        assert train(algo, 2)["learners"]["default_policy"]["replay_size"] >= 64
        assert changed_policies(before, algo.get_weights())
