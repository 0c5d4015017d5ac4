"""A user's learner on a GPU, or on a stand-in for one."""

import numpy as np
import pytest
import torch
from torch import nn

from rondo.algorithms import DQNLearner, PPOLearner
from tests.distributed.test_devices import gpu, pretend  # noqa: F401
from tests.learning.helpers import learnt, subclass
from tests.support import train


@pytest.mark.parametrize("base", [PPOLearner, DQNLearner])
def test_held_modules_and_their_optimisers_move_to_the_device(run, gpu, base):  # noqa: F811
    def made(self):
        return {"model": nn.Linear(3, 3), "offset": torch.zeros(3, requires_grad=True)}

    def term(self, batch):
        guess = self.model(self.standardise(batch["obs"])) + self.offset
        return (guess - batch["next_obs"]).square().mean()

    def configure(self):
        return [torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.5)]

    mine = subclass(base, made, term, needs_next_obs=True, configure_optimizers=configure)
    here, there = (run(base.__name__[:3], learner_class=mine, device=d) for d in ("cpu", gpu))
    here.train()
    there.set_state(here.get_state())
    train(here, 2), train(there, 2)
    found, expected = (learnt(algo)[1]["modules"] for algo in (there, here))
    for name, weights in expected.items():
        for key, values in weights.items():
            assert values.any()
            np.testing.assert_allclose(found[name][key], values, atol=1e-4)
