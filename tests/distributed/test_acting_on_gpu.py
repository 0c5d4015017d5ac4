"""Policies that act on their learner's GPU: on a real one where there is one, and on a stand-in."""

import numpy as np
import pytest
import torch
from torch import nn

from rondo import Algorithm, ConfigError, Module, Policy, PolicySpec
from rondo.networks.policy_network import PolicyNetwork
from tests.algorithms.task import tiny
from tests.connectors.helpers import image
from tests.distributed.helpers import assert_close
from tests.distributed.test_devices import Normalised, gpu, pretend  # noqa: F401
from tests.support import train
from tests.toy_envs import AnySpaces

# ruff: noqa: F811


@pytest.fixture
def places(monkeypatch):
    """The kinds of device on which networks have acted in torch."""
    seen, sample_actions = set(), PolicyNetwork.sample_actions

    def noting(self, *arguments):
        seen.add(next(self.parameters()).device.type)
        return sample_actions(self, *arguments)

    monkeypatch.setattr(PolicyNetwork, "sample_actions", noting)
    return seen


class Drawing(Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.layer = nn.Linear(3, 5)

    def forward(self, obs, state):
        out = self.layer(obs)
        choice = torch.distributions.Categorical(logits=out[:, :4], validate_args=False)
        return {"distribution": choice, "value": out[:, 4]}


CASES = {
    "masks": ("PPO", {"kind": "masked"}),
    "LSTM": ("PPO", {"kind": "box", "model_config": {"use_lstm": True, "max_seq_len": 3}}),
    "epsilon and buffers": ("DQN", {"kind": "masked", "encoder": Normalised}),
    "squashing": ("SAC", {"kind": "box"}),
    "noise on actions": ("TD3", {"kind": "box"}),
    "asynchronous": ("IMPALA", {}),
    "images": ("PPO", {"env": lambda: AnySpaces(image(6, 6, 3))}),
}


@pytest.mark.parametrize("case", CASES)
def test_acting_on_a_gpu_gives_the_run_of_acting_on_the_cpu(case, gpu, places):
    name, own = CASES[case]
    config = tiny(name, lr=0.01, adam_epsilon=1e-3, device=gpu, **own)
    with config.build() as here, config.env_runners(act_on_gpu=True).build() as there:
        train(here, 3)
        places.clear()
        train(there, 3)
        assert places == {gpu}
        assert_close(there.get_weights(), here.get_weights(), 1e-3)


@pytest.mark.parametrize("own", [{}, {"module": Drawing}])
def test_a_run_that_acts_on_a_gpu_resumes_exactly(own, gpu, places, tmp_path):
    with tiny("PPO", kind="masked", device=gpu, act_on_gpu=True, **own).build() as algo:
        algo.train()
        path = algo.save(tmp_path / "saved")
        algo.train()
        with Algorithm.from_checkpoint(path, trusted=True) as resumed:
            resumed.train()
            np.testing.assert_equal(resumed.get_weights(), algo.get_weights())
    assert places == {gpu}


def test_only_training_acts_there_and_the_setting_can_change(gpu, places):
    with tiny("PPO", device=gpu, compute="torch").build() as algo:
        for is_on in True, False:
            algo.reconfigure({"act_on_gpu": is_on})
            places.clear()
            algo.train()
            assert places == {gpu if is_on else "cpu"}
            places.clear()
            algo.evaluate(1)
            algo.get_policy().act(np.zeros(3))
            assert places == {"cpu"}


def test_its_checkpoint_opens_where_there_is_no_gpu(pretend, monkeypatch, tmp_path):
    with pretend, tiny("PPO", device="mps", act_on_gpu=True, num_env_runners="auto").build() as a:
        a.train()
        path = a.save(tmp_path / "saved")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert Policy.from_checkpoint(path).act(np.zeros(3)) in range(4)
    with Algorithm.from_checkpoint(path, trusted=True) as algo:
        assert algo.train()["changes"] == {"device": ["mps", "auto"], "act_on_gpu": [True, False]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cpu"}, "needs a learner on a GPU"),
        ({"device": "auto"}, "device='auto' this run has none"),
        ({"device": "mps", "policies": {"bot": PolicySpec(act="random")}}, "has none"),
        ({"device": "mps", "num_env_runners": 2}, "needs num_env_runners=0"),
    ],
)
def test_it_is_refused_where_it_cannot_apply(pretend, settings, message):
    with pytest.raises(ConfigError, match=message):
        tiny("PPO", act_on_gpu=True, **settings).build()
