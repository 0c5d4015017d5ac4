"""The modules and parameters that a user's learner holds."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rondo import Algorithm, ConfigError
from rondo.algorithms import DQNLearner, PPOLearner, SACLearner
from rondo.registry import algorithm_config_class
from tests.algorithms.task import Task, tiny
from tests.learning.helpers import (
    assert_resumes_exactly,
    learnt,
    ramp_of,
    report,
    subclass,
    with_ramp,
)
from tests.support import learner_of, train


def learner_class(name):
    return algorithm_config_class(name).default_learner


@pytest.mark.parametrize(
    "name", ["PPO", "A2C", "IMPALA", "MAPPO", "BC", "DQN", "SAC", "TD3", "MADDPG"]
)
def test_a_parameter_takes_a_step_of_adam_in_every_update(run, name):
    kind = "box" if name == "TD3" else "discrete"
    algo = run(name, kind, learner_class=with_ramp(learner_class(name)), lr=0.01)
    updates = report(train(algo, 2))["num_gradient_updates_lifetime"]
    assert updates > 1 and ramp_of(algo) == pytest.approx(0.01 * updates, rel=1e-4)


def test_a3c_refuses_it_since_its_runners_have_only_the_policy(run):
    with pytest.raises(ConfigError, match="'ramp' cannot train"):
        run("A3C", learner_class=with_ramp(learner_class("A3C")))


def test_lists_dicts_and_plain_tensors_are_found_and_frozen_ones_stay(run):
    def made(_):
        return {
            "nested": {"heads": [nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))]},
            "plain": torch.zeros((), requires_grad=True),
            "frozen": nn.Parameter(torch.zeros(()), requires_grad=False),
        }

    def values(learner, batch=None):
        return torch.stack([*learner.nested["heads"], learner.plain, learner.frozen])

    mine = subclass(made=made, term=lambda *arguments: -values(*arguments).sum())
    algo, other = (run("PPO", learner_class=mine, lr=0.01) for _ in range(2))
    algo.train()
    other.set_state(algo.get_state())
    assert values(learner_of(other)).tolist() == pytest.approx([0.01, 0.01, 0.01, 0], rel=1e-4)


class Noisy:
    """It has dropout and batch statistics, and draws from torch inside and outside its loss."""

    def __init__(self, spec):
        super().__init__(spec)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.count = 0

    def update(self, batch):
        self.count += 1
        self.shift = torch.randn(()) + self.count
        return super().update(batch)

    def loss(self, batch):
        loss, metrics = super().loss(batch)
        errors = self.model(batch["obs"]) - torch.randn(4) - self.shift
        return loss + errors.square().mean(), metrics

    def get_state(self):
        return super().get_state() | {"count": self.count}

    def set_state(self, state):
        super().set_state(state)
        self.count = state["count"]


class NoisyPPO(Noisy, PPOLearner):
    pass


class NoisyDQN(Noisy, DQNLearner):
    pass


@pytest.mark.parametrize(("name", "mine"), [("PPO", NoisyPPO), ("DQN", NoisyDQN)])
def test_a_run_resumes_exactly_and_leaves_torchs_generator_alone(run, name, mine, tmp_path, caplog):
    before, algo = torch.get_rng_state(), run(name, learner_class=mine)
    assert_resumes_exactly(algo, tmp_path / "saved")
    learner = learner_of(algo)
    assert learner.model[1].num_batches_tracked == learner.num_updates
    assert torch.equal(before, torch.get_rng_state())
    assert [message for message in caplog.messages if "Compiling" not in message] == []


def test_a_learner_that_is_made_anew_keeps_its_modules(run):
    algo = run("DQN", learner_class=with_ramp(DQNLearner), lr=0.01)
    algo.train()
    old, before = learner_of(algo), learnt(algo)
    algo.reconfigure({"replay_buffer_config.capacity": 100})
    assert learner_of(algo) is not old
    np.testing.assert_equal(learnt(algo), before)


def test_a_plain_run_goes_on_under_a_learner_with_more_state(run, tmp_path, caplog):
    algo = run("PPO")
    algo.train()
    algo.save(tmp_path / "saved")
    with Algorithm.from_checkpoint(tmp_path / "saved", {"learner_class": NoisyPPO}) as resumed:
        np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
        assert report(resumed.train())["num_gradient_updates_lifetime"] == 2
    assert "nothing that fits 'model'" in caplog.text


class Predictor(PPOLearner):
    needs_next_obs = True

    def __init__(self, spec):
        super().__init__(spec)
        self.by_adam, self.by_sgd = nn.Linear(3, 4), nn.Linear(4, 3)

    def configure_optimizers(self):
        return [torch.optim.SGD(self.by_sgd.parameters(), lr=self.lr, momentum=0.9)]

    def prepare(self, table):
        with torch.no_grad():
            self.by_adam.weight *= 0.9  # This runs in the first learner alone.
        return super().prepare(table)

    def loss(self, batch):
        loss, metrics = super().loss(batch)
        error = (self.by_sgd(self.by_adam(batch["obs"])) - batch["next_obs"]).square().mean()
        return loss + error, metrics | {"error": error}


def test_two_learners_train_them_as_one_does(run):
    settings = {"learner_class": Predictor, "minibatch_size": 9, "lr": [[0, 0.02], [90, 0.01]]}
    alone, together = (run("PPO", num_learners=count, **settings) for count in (1, 2))
    expected, found = (report(train(algo, 3)) for algo in (alone, together))
    assert found == pytest.approx(expected, abs=1e-4)
    expected, found = (
        parameters_to_vector(nn.ModuleList(learner_of(algo).runtime.trained).parameters()).detach()
        for algo in (alone, together)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_copy_of_the_network_reads_observations_as_the_network_does(run):
    algo = run(
        "DQN", learner_class=subclass(DQNLearner, lambda s: {"twin": copy.deepcopy(s.network)})
    )
    algo.train()
    learner, obs = learner_of(algo), torch.full((1, 3), 0.7)
    learner.twin.load_state_dict(learner.network.state_dict())
    assert not torch.equal(learner.standardise(obs), obs)
    torch.testing.assert_close(learner.twin(obs), learner.network(obs))


def test_runners_act_with_weights_that_were_assigned_to_data(run):
    vector = torch.zeros(100_000)  # The same memory each time, as an allocator may give too.

    def update(self, batch):
        vector_to_parameters(vector.zero_(), self.network.parameters())
        self.network.policy_head[-1].bias.data[self.lifetime_steps // 30 % 4] = 100

    algo = run("PPO", learner_class=subclass(update=update))
    algo.train()
    for option in 1, 2, 3:
        algo.train()
        assert {step[2] for log in algo.foreach_env(lambda e: e.log) for step in log[-15:]} == {
            option
        }


def test_a_late_module_is_refused_before_any_step(run):
    def term(self, batch):
        self.late = nn.Linear(3, 1)
        return self.late(batch["obs"]).mean()

    algo = run("PPO", learner_class=subclass(term=term))
    with pytest.raises(ConfigError, match="'late' was made after __init__"):
        algo.train()
    assert learner_of(algo).num_updates == 0


def keep_a_copy(self, batch):
    self.earlier = copy.deepcopy(self.network)
    return 0


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        (subclass(term=keep_a_copy), "'earlier' was made after __init__, so checkpoints leave"),
        (
            subclass(
                made=lambda _: {"helper": SimpleNamespace(model=nn.Linear(3, 7, bias=False))},
                term=lambda self, batch: self.helper.model(batch["obs"]).mean(),
            ),
            "shapes [(7, 3)] that are neither trained nor saved",
        ),
    ],
)
def test_what_is_out_of_reach_is_warned_of_once(run, caplog, mine, message):
    train(run("PPO", learner_class=mine), 2)
    assert caplog.text.count(message) == 1


@pytest.mark.parametrize(
    ("base", "made", "message"),
    [
        (PPOLearner, lambda s: {"model": nn.LazyLinear(1)}, "'model' is lazy"),
        (PPOLearner, lambda s: {"model": nn.Linear(1, 1).double()}, "float64.*Call .float"),
        (PPOLearner, lambda s: {"network": copy.deepcopy(s.network)}, "replaces self.network"),
        (SACLearner, lambda s: {"critics": copy.deepcopy(s.critics)}, "trails a QCritics"),
        (DQNLearner, lambda s: {"grown": s.network.encoder.add(16, "relu", None)}, "reshaped"),
    ],
)
def test_modules_that_cannot_work_are_refused_when_built(base, made, message):
    config = tiny(base.__name__.removesuffix("Learner"), Task, learner_class=subclass(base, made))
    with pytest.raises(ConfigError, match=message):
        config.build()
