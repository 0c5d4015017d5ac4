"""IMPALA, APPO and A3C with runner processes, which are slow to start and so are shared."""

import os
import time
from statistics import fmean

import numpy as np
import pytest

from rondo import Algorithm, APPOConfig, PolicySpec
from rondo.algorithms.a3c import A3CLearner
from tests.algorithms.task import LAG, score, tiny
from tests.support import changed_policies, learner_of, train
from tests.toy_envs import Riddles

LSTM = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 4}
QUICK = {
    "lr": 0.02,
    "train_batch_size": 64,
    "num_envs_per_env_runner": 8,
    "min_sample_timesteps_per_iteration": 256,
}


@pytest.fixture(scope="module")
def game():
    """Two agents share a recurrent IMPALA policy, and a third has a recurrent APPO one."""
    own = {**QUICK, "model_config": LSTM, "env_config": {"agents": "abc"}, "num_env_runners": 2}
    appo = APPOConfig().training(lr=0.02, train_batch_size=64, num_epochs=1)
    appo.rl_module(model_config={"fcnet_hiddens": [16], **LSTM})
    policies = {"impala": PolicySpec(), "appo": PolicySpec(config=appo)}
    config = tiny("IMPALA", Riddles, **own)
    config.multi_agent(policies=policies, policy_mapping={"c": "appo", "*": "impala"})
    with config.build() as algo:
        yield algo


def test_sampling_overlaps_learning_with_a_bounded_queue_and_lag(game):
    learner, runners, seen = learner_of(game, "impala"), game._engine.runners, []

    def spy(batch):
        seen.append((bool(runners.workers.busy), len(runners._arrived)))
        type(learner).update(learner, batch)

    learner.update = spy
    results = [game.train() for _ in range(10)]
    del learner.update
    assert len(seen) == 40
    assert all(busy and waiting <= 2 for busy, waiting in seen)
    for policy_id in "impala", "appo":
        # Whatever the timing, an update ages at most one fragment of each runner's.
        assert 0 < fmean(result["learners"][policy_id][LAG] for result in results) <= 1
    assert results[-1]["num_env_steps_trained_lifetime"] == 2560
    scores = game.evaluate(episodes=27, seed=0)["env_runners"]["module_episode_returns_mean"]
    # Twice what chance gets; the order of the fragments differs from run to run.
    assert scores["impala"] > 1.3
    assert scores["appo"] > 0.65


def test_a_run_can_be_read_saved_and_changed_while_its_runners_sample(game, tmp_path):
    steps = game.train()["num_env_steps_sampled_lifetime"]
    pids = game.foreach_env(lambda env: os.getpid())
    assert len(pids) == 16
    assert len(set(pids) - {os.getpid()}) == 2
    game.train()
    path, weights = game.save(tmp_path / "saved"), game.get_weights()
    assert len(game.evaluate(episodes=2)["env_runners"]["episode_returns"]) == 2
    game.train()
    game.reconfigure({"lr": 0.001})
    assert game.train()["learners"]["impala"]["lr"] == 0.001
    assert changed_policies(weights, game.get_weights()) == {"impala", "appo"}

    game.restore(path)
    assert not changed_policies(weights, game.get_weights())
    assert game.train()["num_env_steps_sampled_lifetime"] == steps + 512
    with Algorithm.from_checkpoint(path, {"num_env_runners": 0}) as alone:
        assert not changed_policies(weights, alone.get_weights())
        assert train(alone, 2)["learners"]["impala"][LAG] == 0


def test_training_goes_on_after_a_mistake_in_foreach_env(game, tmp_path):
    first, raised = min(game.foreach_env(lambda env: os.getpid())), tmp_path / "raised"

    def mistaken(env):
        if os.getpid() == first:
            raise ValueError("a mistake")
        while not raised.exists():  # So that the other runner's answer is left unread.
            time.sleep(0.01)

    steps = game.train()["num_env_steps_sampled_lifetime"]
    with pytest.raises(Exception, match="a mistake"):
        game.foreach_env(mistaken)
    raised.touch()
    runners = game._engine.runners
    for index in runners.workers.busy:
        assert runners.workers._children[index].pipe.poll(60)
    assert game.train()["num_env_steps_sampled_lifetime"] == steps + 256


class Located(A3CLearner):
    def loss(self, batch):
        loss, metrics = super().loss(batch)
        return loss, metrics | {"process": os.getpid(), "coefficient": self.entropy_coeff}


def test_a3cs_gradients_are_computed_on_its_runners(tmp_path):
    with tiny("A3C", **QUICK, num_env_runners=2, learner_class=Located).build() as algo:
        learner, deliveries = learner_of(algo), []

        def spy(env_steps, fragments):
            deliveries.extend(fragments)
            return Located.learn(learner, env_steps, fragments)

        learner.learn = spy
        results = [algo.train()["learners"]["default_policy"] for _ in range(10)]
        assert not any(fragment.tables for fragment in deliveries)
        gradients = [fragment.runner_outputs["default_policy"] for fragment in deliveries]
        runners = set(algo.foreach_env(lambda env: os.getpid())) - {os.getpid()}
        assert {gradient.metrics["process"] for gradient in gradients} <= runners
        assert results[-1]["num_gradient_updates_lifetime"] == len(gradients) == 40
        # With two runners, each update ages just the other one's gradient.
        assert fmean(result[LAG] for result in results) <= 1
        lags = np.arange(40) - [gradient.weights_version for gradient in gradients]
        assert fmean(result[LAG] for result in results) == pytest.approx(lags.mean())
        assert score(algo) == 1

        path = algo.save(tmp_path / "saved")
        algo.reconfigure({"entropy_coeff": 0.25})
        algo.restore(path)
        own = algo.train()["learners"]["default_policy"]
        assert (own["coefficient"], own["num_gradient_updates_lifetime"]) == (0.25, 44)
