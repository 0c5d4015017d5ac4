"""A module's own memory."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch import nn

from rondo import ConfigError
from rondo.connectors import Connector
from rondo.networks import unpad
from tests.connectors.helpers import spy_on_loss
from tests.networks.modules import Plain, Remembering, Windowed, config_of, moved, weights
from tests.support import PPO, train
from tests.toy_envs import Counter, ParallelGame


class Unrolling(Plain):
    """An LSTM, whose memory is a tuple, with a faster `unroll`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lstm, self.unrolled = nn.LSTM(8, 8, batch_first=True), 0

    def initial_state(self):
        return torch.zeros(8), torch.zeros(8)

    def run(self, obs, state):
        return self.lstm(self.body(obs), tuple(part[None].contiguous() for part in state))

    def forward(self, obs, state):
        features, (hidden, cell) = self.run(obs[:, None], state)
        return {**self.heads(features[:, 0]), "state": (hidden[0], cell[0])}

    def unroll(self, obs, state, mask):
        self.unrolled += 1
        return self.heads(self.run(obs, state)[0][mask])


class InPlace(Plain):
    """It writes into the tensors that it is given."""

    def initial_state(self):
        return torch.zeros(2)

    def forward(self, obs, state):
        obs *= 2
        state += obs
        return {**self.heads(self.body(obs + state)), "state": state}


class SkipSome(Connector):
    def __call__(self, batch, context):
        return {**batch, "loss_mask": np.arange(len(batch["rewards"])) % 3 > 0}


@pytest.mark.parametrize(
    ("module", "env", "connectors"),
    [
        (Remembering, ParallelGame, []),
        (Windowed, Counter, []),
        (Windowed, ParallelGame, [SkipSome()]),
        (Unrolling, Counter, [SkipSome()]),
        (InPlace, Counter, []),
    ],
)
def test_unrolling_gives_what_stepping_gave(module, env, connectors):
    def errors(learner, batch):
        rows, (distribution, values) = unpad(batch, COLUMNS), learner.forward(batch)
        log_ratios = distribution.log_prob(rows["actions"]) - rows["action_logp"]
        return torch.cat([log_ratios, values - rows["vf_preds"]]).detach()

    spy, notes = spy_on_loss(PPO, errors)
    settings = {"learner_class": spy, "learner": connectors, "model_config": {"max_seq_len": 3}}
    with config_of("PPO", module, env, lr=0.05, **settings).build() as algo:
        train(algo, 3)
    assert len(notes) >= 3
    assert_allclose(notes[0], 0, atol=1e-5)


COLUMNS = "actions", "action_logp", "vf_preds"


def test_its_own_unroll_is_used_and_gives_the_defaults_gradient():
    class Stepping(Unrolling):
        def forward(self, obs, state):
            return super().forward(obs, state)

    with config_of("A2C", Unrolling).build() as fast, config_of("A2C", Stepping).build() as slow:
        built = fast.get_policy().network.module.unrolled
        norms = [one.train()["learners"]["default_policy"]["grad_norm"] for one in (fast, slow)]
    assert fast.get_policy().network.module.unrolled == built + 1
    assert slow.get_policy().network.module.unrolled == 0
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


def test_an_unroll_that_disagrees_with_forward_is_refused():
    class ByStep(Unrolling):
        def unroll(self, obs, state, mask):
            return self.heads(self.run(obs, state)[0].transpose(0, 1)[mask.T])

    with pytest.raises(ConfigError, match=r"ByStep.unroll does not give .* tensor\[mask\]"):
        config_of("PPO", ByStep).build()


def test_an_episode_starts_from_the_initial_state_which_is_learnt():
    class Telling(Windowed):
        def forward(self, obs, state):
            states.append({name: part.detach().numpy()[0] for name, part in state.items()})
            return super().forward(obs, state)

    states = []
    with config_of("PPO", Telling).build() as algo:
        before = weights(algo)
        algo.train()
    assert "start" in moved(before, weights(algo))
    actor = algo.get_policy().actor()
    actor.act([0, 0, 1]), actor.act([0, 1, 0])
    assert_allclose(states[-2]["window"], np.tanh(weights(algo)["start"]), rtol=1e-5)
    assert_equal(states[-1]["window"][0], states[-2]["window"][1])
    assert [state["steps"] for state in states[-2:]] == [0, 1]


def test_batch_norm_copes_with_a_sequence_that_outlasts_the_others():
    class Normed(Remembering):
        def make_body(self, inputs):
            return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8))

    with config_of("PPO", Normed, Counter, minibatch_size=8).build() as algo:
        train(algo, 2)
    assert weights(algo)["body.1.num_batches_tracked"] > 0


def test_maddpg_refuses_memory():
    with pytest.raises(ConfigError, match=r"MADDPG takes no network with memory.*FrameStacking"):
        config_of("MADDPG", Remembering).build()
