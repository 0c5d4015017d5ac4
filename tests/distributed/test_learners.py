"""Several learners make the update that one would."""

import os
import signal
from datetime import timedelta

import pytest
from torch import nn

from rondo import ConfigError, PolicySpec, RondoError
from rondo.algorithms import PPOLearner
from rondo.distributed import collectives, learner_group
from tests.algorithms.task import demonstrate, tiny
from tests.distributed.helpers import assert_close
from tests.support import train

# Three rows in the last minibatch, and in the recurrent one chunks of unequal lengths.
PPO = {"num_epochs": 2, "minibatch_size": 9, "lr": 0.01, "entropy_coeff": [[0, 0.1], [90, 0.0]]}
LSTM = {"model_config": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 3}}


def assert_same_update(alone, together, iterations=3):
    together.set_state(alone.get_state())
    expected, result = train(alone, iterations)["learners"], train(together, iterations)["learners"]
    assert_close(together.get_weights(), alone.get_weights())
    for policy_id, metrics in expected.items():
        assert result[policy_id] == pytest.approx(metrics, abs=1e-4)


@pytest.fixture(scope="module")
def runs():
    """A run with one learner and one with two. Each case is a policy in them, since a learner
    process takes seconds to start."""
    config = tiny("PPO", kind="masked", sample_timeout_s=3)
    with config.build() as alone, config.learners(num_learners=2).build() as together:
        yield alone, together


def train_only(runs, name, config):
    spec = PolicySpec(config=config.for_one_policy(quietly=True))
    for algo in runs:
        algo.add_policy(name, spec, policy_mapping={"*": name}, train=False)
        algo.reconfigure({"policies_to_train": [name]})


@pytest.mark.xdist_group("two learners")
def test_two_learners_match_one(runs):
    cases = {
        "kernels": tiny("PPO", None, **PPO),
        "torch": tiny("PPO", None, **PPO, compute="torch"),
        "lstm": tiny("PPO", None, **PPO, **LSTM),
        "a2c": tiny("A2C", None, lr=0.01),
        "appo": tiny("APPO", None, lr=0.01),
    }
    for name, config in cases.items():
        train_only(runs, name, config)
        assert_same_update(*runs)


def test_an_offline_algorithm_with_box_actions_matches_too(tmp_path):
    config = tiny("MARWIL", kind="box", lr=0.01, input_=demonstrate(tmp_path / "data", kind="box"))
    with config.build() as alone, config.learners(num_learners=2).build() as together:
        assert_same_update(alone, together)


@pytest.mark.ray
@pytest.mark.long
def test_three_learners_on_ray_match_one_even_with_fewer_rows_than_learners(cluster):
    config = tiny("PPO", **PPO | {"minibatch_size": 14})
    with config.build() as alone:
        config.learners(num_learners=3).env_runners(env_runner_backend="ray")
        with config.build() as together:
            assert_same_update(alone, together)


@pytest.mark.xdist_group("two learners")
def test_a_learner_that_dies_or_freezes_is_replaced_and_one_that_raises_is_heard(
    runs, tmp_path, caplog, monkeypatch
):
    main, orders = os.getpid(), tmp_path / "orders"

    class Obedient(PPOLearner):
        def loss(self, batch):
            if os.getpid() != main and orders.exists():
                order = orders.read_text()
                orders.unlink()
                if order == "die":
                    os._exit(3)
                if order == "freeze":
                    os.kill(os.getpid(), signal.SIGSTOP)
                raise ValueError("a bad share")
            loss, metrics = super().loss(batch)
            return loss, metrics | {"rows": len(batch["actions"])}

    alone, together = runs
    train_only(runs, "obedient", tiny("PPO", None, learner_class=Obedient, lr=0.01))
    together.set_state(alone.get_state())
    orders.write_text("die")
    assert together.train()["learners"]["obedient"]["rows"] == 15
    assert alone.train()["learners"]["obedient"]["rows"] == 30
    assert "Learner 2 exited with status 3" in caplog.text
    assert_close(together.get_weights(), alone.get_weights())

    orders.write_text("freeze")
    with monkeypatch.context() as patch:
        patch.setattr(learner_group, "_TIME_TO_EXPLAIN", 0.2)
        together.train()
    alone.train()
    assert "Learner 2 stopped answering (sample_timeout_s is 3" in caplog.text
    assert_close(together.get_weights(), alone.get_weights())

    orders.write_text("raise")
    with pytest.raises(ValueError, match=r"(?s)a bad share.*In learner 2"):
        together.train()
    assert_close(together.get_weights(), alone.get_weights())


def test_a_learner_that_never_connects_is_not_awaited_for_long(monkeypatch):
    monkeypatch.setattr(collectives, "_TIME_TO_CONNECT", timedelta(seconds=0.1))
    store, _ = collectives.create_store("127.0.0.1", 2)
    with pytest.raises(RondoError, match="could not connect"):
        collectives.ProcessGroup(store, 0, 2, "127.0.0.1")


class Normalised(nn.Sequential):
    output_size = 3

    def __init__(self, observation_space, model_config):
        super().__init__(nn.BatchNorm1d(3))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        *((name, {}, f"trained by {name}. Only PPO") for name in ("DQN", "SAC", "A3C", "MAPPO")),
        ("PPO", {"encoder": Normalised}, "batch normalisation"),
        ("PPO", {"device": "mps"}, "cannot share device"),
    ],
)
def test_what_would_give_another_update_is_refused(name, settings, message):
    with pytest.raises(ConfigError, match=message):
        tiny(name, num_learners=2, **settings).build()
