"""Learner classes that are written wrongly, and those that were written for version 0.1."""

import numpy as np
import pytest
import torch

from rondo import ConfigError, NumericalError, Policy
from rondo.algorithms import A3CLearner, DQNLearner, PPOLearner
from rondo.networks import ActorCritic, QNetwork, counted_rows
from tests.learning.helpers import report, subclass


def returning(result, base=PPOLearner):
    return subclass(base, loss=lambda self, batch: result(*base.loss(self, batch)))


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        (subclass(compute_loss_for_module=lambda self: 0), r"never be called.*def loss"),
        (subclass(configure_optimizer=lambda self: []), "Override `configure_optimizers`"),
        (subclass(bulk_state=lambda self: {}), "Override `get_state`"),
        (subclass(__init__=lambda self, spec: None), r"must call super\(\).__init__"),
        (subclass(__init__=lambda self, spec, beta: None), "must take one argument"),
        (subclass(get_state=lambda self: {"count": 1}), "with its base's entries"),
        (subclass(get_state=lambda self: {"kl": 1, "targets": 1}), "'targets', which is Rondo's"),
        (returning(lambda loss, metrics: loss), r"must return \(tensor, dict"),
        (returning(lambda loss, metrics: (loss, None)), r"must return \(tensor, dict"),
        (returning(lambda loss, metrics: (loss.repeat(2), {})), "must hold one number"),
        (returning(lambda loss, metrics: (loss.detach(), {})), "a loss with no gradient"),
        (returning(lambda loss, metrics: (loss, {"m": torch.ones(2)})), "'m' must be one number"),
    ],
)
def test_a_mistake_is_named_with_its_fix(run, mine, message):
    with pytest.raises(ConfigError, match=message):
        run("PPO", learner_class=mine).train()


@pytest.mark.parametrize(("base", "hook"), [(DQNLearner, "prepare"), (A3CLearner, "update")])
def test_another_algorithms_hook_is_refused(run, base, hook):
    with pytest.raises(ConfigError, match=f"Mine.{hook} would never be called"):
        run(base.__name__[:3], learner_class=subclass(base, **{hook: lambda self, data: data}))


@pytest.mark.parametrize(
    ("errors", "error"),
    [
        (lambda errors: None, ConfigError),
        (lambda errors: errors.mean(), ConfigError),
        (lambda errors: errors * np.nan, NumericalError),
    ],
)
def test_priorities_need_a_finite_error_for_each_row(run, errors, error):
    mine = returning(lambda loss, m: (loss, {"td_error": errors(m["td_error"])}), DQNLearner)
    with pytest.raises(error, match="td_error"):
        run("DQN", learner_class=mine, **{"replay_buffer_config.type": "prioritized"}).train()


class Reinforce(PPOLearner):
    def compute_loss(self, batch):  # RLlib's name for a hook, but here the class's own helper.
        distribution, values = self.forward(batch)
        rows = counted_rows(batch, ("actions", "advantages", "value_targets"))
        gain = (distribution.log_prob(rows["actions"]) * rows["advantages"]).mean()
        return gain, (values - rows["value_targets"]).square().mean()

    def loss(self, batch):
        gain, error = self.compute_loss(batch)
        return 0.5 * error - gain, {"gain": gain}


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 3}])
def test_a_loss_of_version_0_1_takes_a2cs_step(run, model):
    same = {"lr": 0.01, "lambda_": 0.9, "entropy_coeff": 0, "model_config": model}
    mine, a2c = run("PPO", learner_class=Reinforce, **same), run("A2C", **same)
    a2c.set_weights(mine.get_weights())
    found, expected = report(mine.train()), report(a2c.train())
    assert found["gain"] == pytest.approx(-expected["policy_loss"], abs=1e-6)
    assert found["grad_norm"] == pytest.approx(expected["grad_norm"], rel=1e-4)


def test_an_overridden_forward_is_what_the_loss_sees(run):
    def forward(self, batch):
        return PPOLearner.forward(self, batch)[0], batch["value_targets"] + 3

    metrics = report(run("PPO", learner_class=subclass(forward=forward)).train())
    assert metrics["vf_loss"] == pytest.approx(9, rel=1e-5)


def prefer_the_last(network):
    with torch.no_grad():
        network.policy_head[-1].bias[-1] = 100
    return network


class PPOOfTheLast(PPOLearner):
    @classmethod
    def build_network(cls, observations, layout, settings):
        return prefer_the_last(ActorCritic(observations, layout, settings))


class DQNOfTheLast(DQNLearner):
    @classmethod
    def build_network(cls, observations, layout, settings):
        network = super().build_network(observations, layout, settings)
        assert type(network) is QNetwork
        return prefer_the_last(network)


@pytest.mark.parametrize(("name", "mine"), [("PPO", PPOOfTheLast), ("DQN", DQNOfTheLast)])
def test_build_network_makes_the_network_that_acts_and_is_saved(run, name, mine, tmp_path):
    algo = run(name, learner_class=mine)
    assert report(algo.train())["compute"] == "kernels"
    algo.save(tmp_path / "saved")
    assert Policy.from_checkpoint(tmp_path / "saved").act([1, 0, 0]) == 3
