"""Seeds and state."""

import json
import random

import numpy as np
import pytest
import torch

from tests.training.helpers import small, untimed


def trained(config):
    with config.build() as algo:
        algo.fit(iterations=2, progress=False)
        return algo.get_weights()["default_policy"]


def through_json(state):
    """Fails on anything but JSON values and arrays, and loses what JSON loses."""

    def pack(array):
        assert isinstance(array, np.ndarray)
        arrays.append(array)
        return {"$": len(arrays) - 1}

    arrays = []
    text = json.dumps(state, default=pack, allow_nan=False)
    return json.loads(text, object_hook=lambda d: arrays[d["$"]] if "$" in d else d)


@pytest.mark.parametrize("compute", ["torch", "kernels"])
def test_the_seed_alone_decides_the_weights(compute):
    first, again, other = (
        trained(small("Pendulum-v1", compute=compute, seed=s)) for s in (1, 1, 2)
    )
    np.testing.assert_equal(first, again)
    assert not any(np.array_equal(first[name], other[name]) for name in first)


@pytest.mark.parametrize("compute", ["torch", "kernels"])
def test_global_generators_and_thread_counts_are_left_alone(compute):
    def globals_():
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
        return generators, torch.get_num_threads()

    before = globals_()
    trained(small("CartPole-v1", compute=compute, evaluation_interval=1, seed=None))
    np.testing.assert_equal(globals_(), before)


@pytest.mark.parametrize("iterations", [0, 2])
@pytest.mark.parametrize(
    ("env", "compute"),
    [("CartPole-v1", "kernels"), ("Pendulum-v1", "torch"), ("FrozenLake-v1", "kernels")],
)
def test_a_state_continues_bit_for_bit(env, compute, iterations, caplog):
    def log(episode, metrics_logger):
        metrics_logger.log_value("length", len(episode), window=5)

    settings = {"lr": [[0, 0.01], [400, 0]], "evaluation_interval": 2, "evaluation_duration": 1}
    config = small(env, compute=compute, **settings).callbacks(on_episode_end=log)
    with config.build() as algo, config.build() as fresh:
        algo.fit(iterations=iterations, progress=False)
        state = through_json(algo.get_state())
        results, weights = [untimed(algo.train()) for _ in range(3)], algo.get_weights()
        for restored in fresh, algo:
            restored.set_state(state)
            assert [untimed(restored.train()) for _ in range(3)] == results
            np.testing.assert_equal(restored.get_weights(), weights)
    assert "afresh" not in caplog.text


def test_state_holds_no_settings():
    with small(lr=0.1).build() as algo, small(lr=0).build() as still:
        algo.train()
        still.set_state(algo.get_state())
        assert still.train()["training_iteration"] == 2
    np.testing.assert_equal(still.get_weights(), algo.get_weights())
