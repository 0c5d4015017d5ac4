"""N iterations, a save and M more give the very weights of N+M in a row."""

import subprocess
import sys

import numpy as np
import pytest

from rondo import Algorithm, Callback, CheckpointError, PolicySpec
from rondo.connectors import FrameStacking, MeanStdFilter, ScaleRewards
from tests.checkpoint.helpers import ROOT, Dial, Trio, future
from tests.support import ALGORITHMS, DQN, PPO, changed_policies, learner_of, train
from tests.toy_envs import Counter, Life, ParallelGame, TurnGame, vector_of
from tests.training.test_states import BUSY

MEMORY = {"env_to_module": [MeanStdFilter(), FrameStacking(2)]}
GO_ON = """
import sys, rondo, tests.training.test_resume
with rondo.Algorithm.from_checkpoint(sys.argv[1]) as algo:
    algo.fit(iterations=4, progress=False)
    algo.save(sys.argv[2])
"""


class Crowd(ParallelGame):
    def __init__(self):
        super().__init__({recipe.name: Life(0, 7, True) for recipe in ALGORITHMS})


def busy(recipe):
    replays = "replay_buffer_config" in recipe.iteration(1)
    return (BUSY if replays else {}) | {"lr": [[0, 0.01], [200, 0.001]]}


@pytest.mark.parametrize("env", [Counter, Trio, TurnGame])
def test_a_resumed_run_is_the_run_that_never_stopped(recipe, build, env, tmp_path, caplog):
    own = {"steps": 22, "learner": [ScaleRewards()], **MEMORY, **busy(recipe)}
    algo, unsaved = build(env, **own), build(env, **own)
    train(algo, 2), train(unsaved, 2)
    before, expected = algo.get_weights(), future(unsaved)
    assert changed_policies(before, expected[1])
    assert algo.save(tmp_path / "a") == str(tmp_path / "a")
    np.testing.assert_equal(future(algo), expected)
    caplog.clear()
    with Algorithm.from_checkpoint(tmp_path / "a") as resumed:
        assert resumed.config == algo.config
        np.testing.assert_equal(future(resumed), expected)
    assert algo.restore(tmp_path / "a") == {}
    np.testing.assert_equal(future(algo), expected)
    assert "restart" not in caplog.text


def test_in_a_new_process_with_runners_memory_and_every_algorithm(start, tmp_path):
    def spec(recipe):
        own = {"algorithm": recipe.name, **recipe.iteration(20), **busy(recipe), **MEMORY}
        own["model_config"] = {"fcnet_hiddens": [8], "use_lstm": recipe is PPO}
        own |= {"epsilon": [[0, 1], [1000, 0]]} if recipe is DQN else {}
        own.pop("min_sample_timesteps_per_iteration", None)
        return PolicySpec(config=own)

    policies = {recipe.name: spec(recipe) for recipe in ALGORITHMS}
    algo = start(PPO, Crowd, policies=policies, num_env_runners=2)
    train(algo, 2)
    paths = algo.save(tmp_path / "half"), tmp_path / "end"
    before, (results, weights) = algo.get_weights(), future(algo)
    assert changed_policies(before, weights) == set(policies)
    subprocess.run([sys.executable, "-c", GO_ON, *paths], check=True, cwd=ROOT, timeout=300)
    with Algorithm.from_checkpoint(paths[1], {"num_env_runners": 0}) as resumed:
        np.testing.assert_equal(resumed.get_weights(), weights)
        result = resumed.train()
    steps = result["num_env_steps_sampled_lifetime"]
    assert steps > results[-1]["num_env_steps_sampled_lifetime"]
    assert result["learners"]["DQN"]["epsilon"] == pytest.approx(1 - steps / 1000)
    assert result["changes"] == {"num_env_runners": [2, 0]}


def test_a_drawn_seed_is_taken_from_the_checkpoint(start, tmp_path):
    algo, other = start(PPO, Dial, seed=None), start(PPO, Dial, seed=None)
    algo.train()
    assert other.restore(algo.save(tmp_path)) == {}
    np.testing.assert_equal(future(other), future(algo))


@pytest.mark.parametrize("replay", [True, False])
def test_the_schedule_and_counters_go_on_and_the_replay_can_be_left_out(start, tmp_path, replay):
    algo = start(DQN, Dial, epsilon=[[0, 1], [96, 0]])
    train(algo, 2)
    with Algorithm.from_checkpoint(algo.save(tmp_path, replay=replay)) as resumed:
        assert len(learner_of(resumed).feed.replay) == len(learner_of(algo).replay) * replay
        assert bool(list(tmp_path.glob("replay*"))) == replay
        result = resumed.train()
    own = result["learners"]["default_policy"]
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (3, 72)
    assert (own["epsilon"], own["num_gradient_updates_lifetime"]) == (0.25, 3)


class Unrepeatable(Dial):
    def look(self):
        return np.random.default_rng().random(3, np.float32)


@pytest.mark.parametrize(
    ("env", "arguments", "reason"),
    [
        (Dial, {"restore_envs": "restart"}, "asks for it"),
        (Dial, {"overrides": {"num_envs_per_env_runner": 3}}, "number of runners or envs"),
        (Unrepeatable, {}, "did not repeat itself"),
        (vector := vector_of(Dial, "NextStep"), {"overrides": {"env": vector}}, "vector env"),
    ],
)
def test_episodes_that_cannot_go_on_restart_aloud(start, tmp_path, caplog, env, arguments, reason):
    algo = start(PPO, env)
    algo.train()
    with Algorithm.from_checkpoint(algo.save(tmp_path), **arguments) as resumed:
        np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
        assert resumed.train()["training_iteration"] == 2
    assert "episodes restart" in caplog.text
    assert reason in caplog.text


class Tally(Callback):
    def on_algorithm_init(self, algorithm):
        self.count, self.loads = np.zeros(1), 0
        weights = algorithm.get_weights()["default_policy"]
        algorithm.set_weights({"default_policy": {k: v * 0 + 0.5 for k, v in weights.items()}})

    def on_checkpoint_loaded(self):
        self.loads += 1

    def on_train_result(self, result):
        self.count = self.count + 1
        result["tally"] = self.count.item(), self.loads

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


def test_callback_state_goes_on_and_restored_weights_win(start, tmp_path):
    algo = start(PPO, Dial, callbacks_class=Tally)
    train(algo, 2)
    with Algorithm.from_checkpoint(algo.save(tmp_path)) as resumed:
        np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
        assert resumed.train()["tally"] == (3, 1)


def test_state_that_is_not_data_is_refused_and_nothing_is_written(start, tmp_path):
    callback = Tally()
    algo = start(PPO, Dial, callbacks_class=callback)
    callback.count = object()
    with pytest.raises(CheckpointError, match="count"):
        algo.save(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_added_policies_are_resumed(start, tmp_path):
    algo = start(PPO, Trio, policies=["main"], policy_mapping={"*": "main"})
    algo.train()
    algo.add_policy("old", train=False, policy_mapping={"a": "old", "*": "main"})
    algo.train()
    with Algorithm.from_checkpoint(algo.save(tmp_path)) as resumed:
        assert resumed.trained_policies == ["main"]
        np.testing.assert_equal(future(resumed), future(algo))


def test_odd_policy_ids_never_become_paths(start, tmp_path):
    ids = ["../up", "a/b", "..", "a.b", "A.B", "$items", "trusted", "é \n*", "x" * 300]
    mapping = dict(zip("abc", ids, strict=False))
    own = {"policy_mapping": mapping, "policies_to_train": ids[:3]}
    algo = start(PPO, Trio, policies=ids, **own)
    algo.train()
    with Algorithm.from_checkpoint(algo.save(tmp_path / "in" / "a")) as resumed:
        assert list(resumed.get_weights()) == ids
        np.testing.assert_equal(future(resumed), future(algo))
    assert {p.parent for p in tmp_path.rglob("*") if p.is_file()} == {tmp_path / "in" / "a"}
