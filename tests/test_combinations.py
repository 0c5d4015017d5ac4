"""Each feature with runners, exact resume, `reconfigure` and export: it works, or says why not."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from rondo import Algorithm, ExternalEnv, SelfPlay
from rondo.client import PolicyClient, PolicyClientError
from rondo.envs.spaces import stack
from rondo.policy.tensor_signature import named_leaves
from tests.checkpoint.helpers import future, scrambled
from tests.compiled_envs import Board
from tests.networks.modules import Remembering
from tests.support import DQN, PPO, learner_of
from tests.training.test_leagues import Duel
from tests.web import free_port

MEMORY = {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}


class Feature(NamedTuple):
    """`is_at_work(algo, result)` shows that a run really uses the feature."""

    config: Callable
    is_at_work: Callable
    policy_id: str = "default_policy"
    no_exact_resume: str = ""


def path_is(path):
    return lambda algo, result: result["env_runners"]["sampling_path"] == path


def outside():
    env = ExternalEnv(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), free_port())
    return PPO.config(env, num_envs_per_env_runner=1)


FEATURES = {
    "own-module": Feature(
        lambda: PPO.config("CartPole-v1", module=Remembering),
        lambda algo, _: type(algo.get_policy().network.module) is Remembering,
    ),
    "compiled-env": Feature(lambda: PPO.config(Board), path_is("compiled")),
    "outside-simulators": Feature(
        outside, path_is("external"), no_exact_resume="simulators' episodes cannot be replayed"
    ),
    "normalisation": Feature(
        lambda: PPO.config("Pendulum-v1", normalize_observations=True, normalize_rewards=True),
        lambda algo, _: len(algo.get_policy().normaliser_state()) == 2,
    ),
    "sequences": Feature(
        lambda: DQN.config("CartPole-v1", model_config=MEMORY, burn_in_len=2),
        lambda algo, _: "state_in" in learner_of(algo).feed.replay.columns,
    ),
    "league": Feature(
        lambda: PPO.config(Duel, policies=["p"], callbacks_class=SelfPlay("p", interval=1)),
        lambda _, result: len(result["env_runners"]["self_play"]["ratings"]) > 1,
        "p",
    ),
}
pytestmark = pytest.mark.parametrize("feature", FEATURES.values(), ids=FEATURES)


@pytest.fixture
def started(feature):
    """`started(**settings)` gives a run after two iterations, with any simulator that it needs."""

    def simulate(client):
        with suppress(PolicyClientError):  # The test is over.
            episode = client.start_episode()
            while not stop.is_set():
                client.get_action(episode, generator.uniform(-1, 1, 2), reward=generator.random())

    def started(**settings):
        algo = running.enter_context(feature.config().update_from_dict(settings).build())
        if isinstance(env := algo.config.env, ExternalEnv):
            client = PolicyClient(f"127.0.0.1:{env.port}", timeout=20)
            threading.Thread(target=simulate, args=[client], daemon=True).start()
        algo.train()
        assert feature.is_at_work(algo, algo.train())
        return algo

    stop, generator = threading.Event(), np.random.default_rng(0)
    with ExitStack() as running:
        yield started
        stop.set()


def moves(algo, feature):
    """Whether an iteration changes the policy's layers."""
    before = algo.get_weights()[feature.policy_id]
    assert feature.is_at_work(algo, algo.train())
    after = algo.get_weights()[feature.policy_id]
    return any((before[name] != after[name]).any() for name in before if "weight" in name)


def test_runners(feature, started):
    algo = started(num_env_runners=1)
    assert moves(algo, feature)
    assert algo.train()["fault_tolerance"]["num_healthy_workers"] == 1


def test_exact_resume(feature, started, tmp_path, caplog):
    with started() as algo:
        saved, expected = algo.save(tmp_path / "saved"), future(algo)
    with Algorithm.from_checkpoint(saved) as resumed:
        if feature.no_exact_resume:
            assert feature.no_exact_resume in caplog.text and moves(resumed, feature)
        else:
            np.testing.assert_equal(future(resumed), expected)


def test_reconfigure(feature, started):
    algo = started()
    algo.reconfigure({"lr": 0.0})
    assert not moves(algo, feature)
    algo.reconfigure({"lr": 0.01, "seed": 1})  # A new seed replaces the runners.
    assert moves(algo, feature)


def test_export(feature, started, tmp_path):
    policy = scrambled(started().get_policy(feature.policy_id))
    session = onnxruntime.InferenceSession(policy.export_onnx(tmp_path / "policy.onnx"))
    names = [entry.name for entry in session.get_inputs()]
    carried = [entry for entry in session.get_inputs() if entry.name.startswith("state_in")]
    states, state = [np.zeros((20, *entry.shape[1:]), np.float32) for entry in carried], None
    (space := policy.observation_space).seed(0)
    for _ in range(3):
        batch = stack(space, [space.sample() for _ in range(20)])
        for leaf in named_leaves(batch, "obs").values():
            np.clip(leaf, -9, 9, out=leaf)
        given = [*named_leaves(batch, "obs").values(), *states]
        found, *states = session.run(None, dict(zip(names, given, strict=True)))
        expected, state = policy.act_batch(batch, state)
        np.testing.assert_allclose(found, expected, atol=1e-3)
