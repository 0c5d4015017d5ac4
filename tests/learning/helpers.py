"""Learners whose results can be worked out by hand, and ways to compare runs."""

import numpy as np
import torch
from torch import nn

from rondo import Algorithm
from rondo.algorithms import PPOLearner
from tests.support import learner_of, train


def report(result):
    return result["learners"]["default_policy"]


def subclass(base=PPOLearner, made=None, term=None, **members):
    """A learner that holds what `made(self)` names, and adds `term(self, batch)` to its loss."""

    def __init__(self, spec):
        base.__init__(self, spec)
        vars(self).update(made(self) if made else {})

    def loss(self, batch):
        total, metrics = base.loss(self, batch)
        return total + term(self, batch), metrics

    return type(
        "Mine", (base,), {"__init__": __init__, **({"loss": loss} if term else {})} | members
    )


def with_ramp(base=PPOLearner, **members):
    """Its parameter `ramp` starts at 0 with a gradient of -1, so each step of Adam or of plain SGD
    raises it by the learning rate."""
    return subclass(
        base, lambda _: {"ramp": nn.Parameter(torch.zeros(()))}, lambda s, _: -s.ramp, **members
    )


def ramp_of(algo):
    return learner_of(algo).ramp.item()


def learnt(algo):
    """The policy's weights, and the state of the learner's other modules and optimisers."""
    return algo.get_weights(), learner_of(algo).runtime.get_state()


def assert_resumes_exactly(algo, folder):
    train(algo, 2)
    algo.save(folder)
    train(algo, 2)
    overrides = {"learner_class": algo.config.learner_class}
    with Algorithm.from_checkpoint(folder, overrides=overrides) as resumed:
        train(resumed, 2)
        np.testing.assert_equal(learnt(resumed), learnt(algo))
