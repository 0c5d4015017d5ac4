"""SAC's and TD3's slopes, which are written by hand, against autograd."""

import numpy as np
import pytest
from torch import nn

from rondo.algorithms import SACLearner
from rondo.networks import DenseStack
from tests.support import learner_of


def dense_encoder(space, model_config):
    return DenseStack(space.shape[0], [space.shape[0]], "tanh")


class Critic(nn.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.seen, self.done = nn.Linear(3, 9), nn.Linear(action_space.shape[0], 9)
        self.out = nn.Sequential(nn.LayerNorm(9), nn.GELU(), nn.Linear(9, 1))

    def forward(self, obs, actions):
        return self.out(self.seen(obs) + self.done(actions.flatten(1)))


MODELS = {
    "own encoder": {"encoder": dense_encoder},
    "own critic": {"critic": Critic, "normalize_observations": True},
    "default": {},
    "no hidden layer": {"model_config.fcnet_hiddens": []},
    "deep, one critic": {
        "model_config": {"fcnet_hiddens": [9, 33], "fcnet_activation": "silu"},
        "model_config.head_fcnet_hiddens": [5],
        "twin_q": False,
    },
    "prioritized": {"replay_buffer_config.type": "prioritized", "n_step": 3},
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_gradients_match_autograd(run, name, model):
    algo = run(name, "box", lr=0.02, **MODELS[model])
    algo.train()
    learner = learner_of(algo)
    assert learner.fused
    learner.runtime.with_training_mode.clear()  # So that torch draws no seed before the noise.
    for size in 150, 17, 1:  # TD3's actor has its turn at every other.
        sampled = learner.feed.sampler.sample(np.random.default_rng(0), size, 2, 0.9, beta=0.5)
        batch, noise = learner.feed.batch_of(sampled), learner.generator.bit_generator.state
        loss, metrics, errors = learner.backward(learner.tensors(batch))
        due = [o for o in learner.runtime.optimisers if learner.learning_rate(o.name) is not None]
        expected = [optimiser.gradient.clone() for optimiser in due]
        for optimiser in due:
            optimiser.gradient[:] = np.nan
        learner.generator.bit_generator.state = noise

        found = learner.fused.backward(batch)
        assert found[0] == pytest.approx(loss, abs=1e-4)
        assert found[1] == pytest.approx({k: v.item() for k, v in metrics.items()}, abs=1e-4)
        np.testing.assert_allclose(found[2], errors, atol=1e-4)
        for optimiser, gradient in zip(due, expected, strict=True):
            np.testing.assert_allclose(optimiser.gradient, gradient, 1e-3, 1e-5)
        learner.apply_gradients(loss)


class Pessimist(SACLearner):
    def next_values(self, batch):
        return super().next_values(batch) - 1


class Restless(SACLearner):
    def _target_entropy(self, mask):
        return 5.0


class Eager(SACLearner):
    def backward(self, batch):
        return super().backward(batch | {"rewards": 10 * batch["rewards"]})


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        *(("box", {"learner_class": kind}) for kind in (Pessimist, Restless, Eager)),
        ("masked", {}),
    ],
)
def test_any_other_loss_stays_with_torch(run, kind, own):
    assert run("SAC", kind, **own).train()["learners"]["default_policy"]["compute"] == "torch"
