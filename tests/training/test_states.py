"""Every algorithm goes on from its state bit for bit."""

import copy

import numpy as np
import pytest

from rondo import PolicySpec
from tests.algorithms.test_mappo import with_state
from tests.envs.test_probes import Masked
from tests.support import DQN, MADDPG, PPO, train
from tests.toy_envs import GAMES, Counter, Life, ParallelGame
from tests.training.helpers import untimed
from tests.training.test_mixed_algorithms import CAST
from tests.training.test_repeatability import through_json

LIVES = {"a": Life(0, 5, True), "b": Life(0, 2), "c": Life(3, 7, True)}
ENVS = {
    "single": Counter,
    "masked": lambda: Masked("info"),
    "parallel": lambda: ParallelGame(LIVES),
    "with-state": lambda: with_state(ParallelGame(LIVES)),
    "aec": lambda: GAMES["aec"](LIVES),
}
BUSY = {
    "replay_buffer_config": {"type": "prioritized", "capacity": 30},
    "n_step": 3,
    "tau": 0.5,
    "train_batch_size": 7,
    "training_intensity": 0.9,
    "target_network_update_freq": 25,
    "num_steps_sampled_before_learning_starts": 30,
}


def assert_continues(config, iterations, caplog):
    with config.build() as algo, config.build() as fresh:
        algo.fit(iterations=iterations, progress=False)
        state = through_json(algo.get_state())
        results, weights = [untimed(algo.train()) for _ in range(3)], algo.get_weights()
        assert all(own["total_loss"] is not None for own in results[-1]["learners"].values())
        for restored in fresh, algo:
            restored.set_state(state)
            assert [untimed(restored.train()) for _ in range(3)] == results
            np.testing.assert_equal(restored.get_weights(), weights)
    assert "afresh" not in caplog.text


@pytest.mark.parametrize(("env", "iterations"), [("parallel", 0), *((env, 2) for env in ENVS)])
def test_each_algorithm_continues(recipe, env, iterations, caplog):
    own = BUSY if recipe in (DQN, MADDPG) else {"rollout_fragment_length": 5}
    own = own | {"epsilon": [[0, 1], [100, 0]]} if recipe is DQN else own
    assert_continues(recipe.config(ENVS[env], steps=22, **own), iterations, caplog)


def test_a_mixed_game_continues(caplog):
    policies = {**CAST, "dice": PolicySpec(act="random"), "frozen": PolicySpec(explore=True)}
    own = {"policies": policies, "policies_to_train": list(CAST)[:4], "num_envs_per_env_runner": 6}
    lives = dict.fromkeys(policies, Life(0, 5, True))
    assert_continues(PPO.config(lambda: ParallelGame(lives), **own), 1, caplog)


def test_taking_a_state_alters_no_training_and_later_training_no_state(build):
    algo, twin = build(ENVS["parallel"]), build(ENVS["parallel"])
    train(algo, 1), train(twin, 1)
    state = algo.get_state()
    kept = copy.deepcopy(state)
    assert untimed(train(algo, 2)) == untimed(train(twin, 2))
    algo.set_state(state)
    algo.train()
    np.testing.assert_equal(state, kept)
