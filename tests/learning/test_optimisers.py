"""A learner's own optimisers, and `weight_decay`."""

import numpy as np
import pytest
import torch
from torch import nn, optim

from rondo import Algorithm, ConfigError, NumericalError
from rondo.algorithms import DQNLearner, PPOLearner
from tests.learning.helpers import (
    assert_resumes_exactly,
    learnt,
    ramp_of,
    report,
    subclass,
    with_ramp,
)
from tests.support import changed_policies, learner_of, train


def sgd(rate=lambda self: self.lr, base=PPOLearner, **options):
    return with_ramp(
        base, configure_optimizers=lambda self: [optim.SGD([self.ramp], rate(self), **options)]
    )


def test_it_follows_a_schedule_and_keeps_its_momentum(run):
    algo = run("PPO", learner_class=sgd(momentum=0.5), lr=[[0, 0.04], [120, 0]], grad_clip=None)
    before = algo.get_weights()
    train(algo, 3)
    assert ramp_of(algo) == pytest.approx(0.03 * 1 + 0.02 * 1.5 + 0.01 * 1.75)
    assert changed_policies(before, algo.get_weights())  # Rondo's Adam trains the rest.


def test_a_rate_may_follow_the_step_count_and_gradients_are_clipped(run):
    algo = run("PPO", learner_class=sgd(lambda self: self.lifetime_steps), grad_clip=0.1)
    train(algo, 2)
    assert ramp_of(algo) == pytest.approx(0.1 * (30 + 60), rel=1e-4)


def test_a_changed_rate_takes_effect_in_a_live_run_and_in_a_resumed_one(run, tmp_path):
    mine = sgd(momentum=0.5)
    algo = run("PPO", learner_class=mine, lr=0.01, grad_clip=None)
    algo.train()
    algo.save(tmp_path / "saved")
    algo.reconfigure({"lr": 0.002})
    changes = {"lr": 0.002, "learner_class": mine}
    with Algorithm.from_checkpoint(tmp_path / "saved", changes) as resumed:
        for one in algo, resumed:
            one.train()
            assert ramp_of(one) == pytest.approx(0.01 + 0.002 * 1.5)


class Counting(optim.Optimizer):
    """Like Prodigy, it counts in its groups. Step number k adds k."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "k": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["k"] += 1
            for parameter in group["params"]:
                parameter += group["k"]


def test_state_in_its_groups_is_kept(run, tmp_path):
    mine = with_ramp(configure_optimizers=lambda self: [Counting([self.ramp], self.lr)])
    algo = run("PPO", learner_class=mine)
    assert_resumes_exactly(algo, tmp_path / "saved")
    assert ramp_of(algo) == 1 + 2 + 3 + 4


@pytest.mark.parametrize(
    ("base", "optimiser"),
    [(PPOLearner, optim.RMSprop), (PPOLearner, optim.Adagrad), (DQNLearner, optim.NAdam)],
)
def test_the_policy_can_have_another_optimiser_and_resume_exactly(run, base, optimiser, tmp_path):
    mine = subclass(base, configure_optimizers=lambda s: [optimiser(s.network.parameters(), s.lr)])
    algo = run(base.__name__[:3], learner_class=mine, lr=[[0, 0.01], [200, 0]])
    before = algo.get_weights()
    assert_resumes_exactly(algo, tmp_path / "saved")
    assert changed_policies(before, algo.get_weights())
    assert learner_of(algo).runtime.adams == []


def test_an_update_that_fails_takes_back_their_steps(run):
    def term(self, batch):
        return -self.ramp * (np.nan if self.num_updates == 3 else 1)

    mine = subclass(sgd(momentum=0.5), term=term)
    algo = run("PPO", learner_class=mine, num_epochs=2)
    algo.train()
    before = learnt(algo)
    with pytest.raises(NumericalError):
        algo.train()
    np.testing.assert_equal(learnt(algo), before)


class Auxiliary(PPOLearner):
    """It steps an optimiser by itself, which also covers the policy's encoder."""

    def __init__(self, spec):
        super().__init__(spec)
        self.ramp = nn.Parameter(torch.zeros(()))
        self.optimiser = optim.SGD([self.ramp, *self.network.encoder.parameters()], 1, 0.5)

    def update(self, batch):
        super().update(batch)
        self.optimiser.zero_grad()
        (-self.ramp).backward()
        self.optimiser.step()


def test_one_that_the_learner_steps_is_saved_and_takes_nothing_from_the_loss(run, tmp_path, caplog):
    algo, plain = run("PPO", learner_class=Auxiliary), run("PPO", learner_class=with_ramp())
    assert_resumes_exactly(algo, tmp_path / "saved")
    assert ramp_of(algo) == 1 + 1.5 + 1.75 + 1.875 and "optimiser" not in caplog.text
    train(plain, 4)
    np.testing.assert_equal(algo.get_weights(), plain.get_weights())
    with pytest.raises(ConfigError, match="steps by itself"):
        run("PPO", learner_class=Auxiliary, num_learners=2)


def test_one_that_steps_with_no_gradient_is_warned_of(run, caplog):
    def update(self, batch):
        PPOLearner.update(self, batch)
        self.idle.step()

    mine = subclass(with_ramp(), lambda self: {"idle": optim.SGD([self.ramp])}, update=update)
    run("PPO", learner_class=mine).train()
    assert "'idle' has taken no step with a gradient" in caplog.text


@pytest.mark.parametrize("name", ["lr", "weight_decay"])
def test_a_setting_that_no_optimiser_has_is_warned_of(run, caplog, name):
    mine = subclass(configure_optimizers=lambda self: [optim.SGD(self.network.parameters(), 0.1)])
    algo = run("PPO", learner_class=mine)
    assert "none has" not in caplog.text
    algo.reconfigure({name: 0.03})
    algo.train()
    assert f"none has the setting {name}" in caplog.text


def scheduled(self):
    optim.lr_scheduler.StepLR(optimiser := optim.SGD([self.ramp]), 10)
    return [optimiser]


@pytest.mark.parametrize(
    ("configure", "message"),
    [
        (lambda self: None, "must return a list of torch optimisers, not None"),
        (lambda self: ([optim.SGD([self.ramp])], []), "must return a list"),
        (lambda self: [optim.SGD(nn.Linear(1, 1).parameters())], "does not hold"),
        (lambda self: [optim.SGD([self.ramp]), optim.Adam([self.ramp])], "to two optimisers"),
        (lambda self: [optim.LBFGS([self.ramp])], "needs a closure"),
        (scheduled, "schedulers.*lr=self.lr"),
        (
            lambda self: [(optim.Adam if self.lifetime_steps else optim.SGD)([self.ramp])],
            "same optimisers on every call",
        ),
    ],
)
def test_bad_optimisers_are_refused(run, configure, message):
    with pytest.raises(ConfigError, match=message):
        run("PPO", learner_class=with_ramp(configure_optimizers=configure)).train()


@pytest.mark.parametrize("assign", [False, True])
def test_a_gradient_that_backward_changes_is_the_one_applied(run, assign):
    def backward(self, batch):
        result = PPOLearner.backward(self, batch)
        for parameter in self.network.parameters():
            parameter.grad = torch.ones_like(parameter) if assign else parameter.grad.fill_(1)
        return result

    algo = run("PPO", learner_class=subclass(backward=backward), lr=0.01)
    before = learner_of(algo).network.get_state()
    algo.train()
    for name, weights in learner_of(algo).network.get_state().items():
        np.testing.assert_allclose(weights, before[name] - 0.01, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kind"), [("PPO", "box"), ("DQN", "discrete"), ("SAC", "box"), ("TD3", "box")]
)
def test_weight_decay_takes_lr_times_itself_off_each_weight(run, name, kind, compute):
    """After one update, a run with decay differs from one without by just that."""
    settings = {"compute": compute, "lr": 0.01, "train_batch_size": 30}
    plain, decayed = (run(name, kind, weight_decay=decay, **settings) for decay in (0, 5))
    start = [
        {k: v.clone() for k, v in m.state_dict().items()} for m in learner_of(plain).runtime.trained
    ]
    for algo in plain, decayed:
        metrics = report(algo.train())
        assert (metrics["compute"], metrics["num_gradient_updates_lifetime"]) == (compute, 1)
    modules = (learner_of(algo).runtime.trained for algo in (plain, decayed))
    for place, (before, one, other) in enumerate(zip(start, *modules, strict=True)):
        for key, weights in before.items():
            is_spared = key == "log_scale" or (name, place) == ("TD3", 0)  # Not the actor's turn.
            expected = one.state_dict()[key] - (0 if is_spared else 0.05) * weights
            np.testing.assert_allclose(other.state_dict()[key], expected, atol=1e-6, err_msg=key)


def test_weight_decay_reaches_held_parameters_that_the_loss_does(run):
    def made(_):
        return {name: nn.Parameter(torch.ones(())) for name in ("used", "unused")}

    mine = subclass(made=made, term=lambda self, _: 0 * self.used)
    algo = run("PPO", learner_class=mine, lr=0.01, weight_decay=5)
    train(algo, 2)
    learner = learner_of(algo)
    assert (learner.used.item(), learner.unused.item()) == pytest.approx((0.95**2, 1))
