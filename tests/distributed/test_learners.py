"""Several learners make the update that one would."""

import os
import signal
from contextlib import ExitStack
from datetime import timedelta

import pytest
from torch import nn

from rondo import ConfigError, PolicySpec, RondoError
from rondo.algorithms import PPOLearner
from rondo.distributed import collectives
from tests.algorithms.task import OFFLINE, demonstrate, tiny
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


def test_two_learners_match_one():
    """One run with a policy for each case, since a learner process takes seconds to start."""
    cases = {
        "kernels": tiny("PPO", None, **PPO),
        "torch": tiny("PPO", None, **PPO, compute="torch"),
        "lstm": tiny("PPO", None, **PPO, **LSTM),
        "a2c": tiny("A2C", None, lr=0.01),
    }
    with ExitStack() as running:
        config = tiny("PPO", kind="masked")
        alone = running.enter_context(config.build())
        together = running.enter_context(config.learners(num_learners=2).build())
        for name, own in cases.items():
            spec = PolicySpec(config=own.for_one_policy(quietly=True))
            for algo in alone, together:
                algo.add_policy(name, spec, policy_mapping={"*": name})
                algo.reconfigure({"policies_to_train": [name]})
            assert_same_update(alone, together)


@pytest.mark.parametrize("name", ["APPO", "MARWIL"])
def test_asynchronous_and_offline_algorithms_match_too(name, tmp_path):
    data = {"input_": demonstrate(tmp_path / "data", kind="box")} if name in OFFLINE else {}
    config = tiny(name, kind="box", lr=0.01, **data)
    with config.build() as alone, config.learners(num_learners=2).build() as together:
        assert_same_update(alone, together)


@pytest.mark.ray
def test_three_learners_on_ray_match_one_even_with_fewer_rows_than_learners(cluster):
    config = tiny("PPO", **PPO | {"minibatch_size": 14})
    with config.build() as alone:
        config.learners(num_learners=3).env_runners(env_runner_backend="ray")
        with config.build() as together:
            assert_same_update(alone, together)


def test_a_learner_that_dies_or_freezes_is_replaced_and_one_that_raises_is_heard(tmp_path, caplog):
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

    config = tiny("PPO", learner_class=Obedient, lr=0.01, sample_timeout_s=3)
    with config.build() as alone, config.learners(num_learners=2).build() as together:
        orders.write_text("die")
        assert together.train()["learners"]["default_policy"]["rows"] == 15
        assert alone.train()["learners"]["default_policy"]["rows"] == 30
        assert "Learner 2 exited with status 3" in caplog.text
        assert_close(together.get_weights(), alone.get_weights())

        orders.write_text("freeze")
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
