"""What ordinary torch modules do works in a user's module, also on other processes."""

from collections import OrderedDict

import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch import nn
from torch.nn.utils.parametrizations import orthogonal, spectral_norm, weight_norm

from rondo import Algorithm, Policy, PolicySpec
from tests.distributed.test_devices import gpu, pretend  # noqa: F401
from tests.networks.modules import (
    Critic,
    OnTrunk,
    Plain,
    Trunk,
    Windowed,
    config_of,
    moved,
    weights,
)
from tests.support import train
from tests.toy_envs import Riddles


class Caching(nn.Module):
    """It keeps its last input, and a table that grows with the largest batch."""

    def __init__(self):
        super().__init__()
        self.register_buffer("ones", torch.ones(0, 1), persistent=False)

    def forward(self, features):
        self.last = features
        if len(self.ones) < len(features):
            self.ones = torch.ones(len(features), 1)
        return features * self.ones[: len(features)]


def everything(inputs):
    layers = nn.ModuleDict(
        {
            "frozen": nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout(0.5)),
            "resting": nn.BatchNorm1d(8).eval(),
            "normed": nn.Sequential(weight_norm(nn.Linear(8, 8)), nn.BatchNorm1d(8)),
            "constrained": nn.Sequential(
                spectral_norm(nn.Linear(8, 8)), orthogonal(nn.Linear(8, 8))
            ),
            "rest": nn.Sequential(nn.Dropout(0.1), Caching(), nn.Tanh()),
        }
    )
    layers["frozen"](torch.zeros(2, inputs))
    layers["frozen"].requires_grad_(False)
    return nn.Sequential(OrderedDict(layers))


class Everything(Plain):
    def make_body(self, inputs):
        return everything(inputs)


class EverythingCritic(Critic):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.layers = nn.Sequential(everything(5), nn.LazyLinear(1))


@pytest.mark.parametrize(
    ("algorithm", "kind", "settings"),
    [
        ("PPO", None, {"minibatch_size": 29}),
        ("A3C", None, {}),
        ("DQN", None, {"tau": 0.5, "target_network_update_freq": 0}),
        ("TD3", "box", {"critic": EverythingCritic}),
    ],
)
def test_frozen_parts_stay_and_the_rest_trains_and_resumes(algorithm, kind, settings, tmp_path):
    with config_of(algorithm, Everything, kind=kind, weight_decay=0.1, **settings).build() as algo:
        before = weights(algo)
        algo.train()
        path, saved = algo.save(tmp_path), weights(algo)
        algo.evaluate(2)
        assert_equal(weights(algo), saved)
        train(algo, 2)
    changed = moved(before, weights(algo))
    assert not [name for name in changed if "frozen" in name or "resting.running" in name]
    assert {"body.resting.weight", "body.normed.1.running_mean"} <= changed
    assert "body.normed.0.parametrizations.weight.original0" in changed
    with Algorithm.from_checkpoint(path) as resumed:
        train(resumed, 2)
    assert_equal(weights(resumed), weights(algo))
    assert_equal(Policy.from_checkpoint(path).get_weights(), saved)


class EverythingOnTrunk(OnTrunk):
    def __init__(self, *arguments, trunk):
        super().__init__(*arguments, trunk)
        self.body = nn.Sequential(trunk, everything(8))


class WindowedOnTrunk(Windowed):
    def __init__(self, *arguments, trunk):
        super().__init__(*arguments)
        self.body = trunk


def team(first, **settings):
    """Policy b learns every other iteration, and between those a moves its trunk."""
    policies = {
        "a": PolicySpec(config={"module": first}),
        "b": PolicySpec(config={"train_batch_size": 60}),
    }
    settings |= {"policies": policies, "policy_mapping": {"a": "a", "b": "b"}, "lr": 0.05}
    return config_of("PPO", WindowedOnTrunk, Riddles, shared_modules={"trunk": Trunk}, **settings)


@pytest.mark.parametrize("backend", ["process", pytest.param("ray", marks=pytest.mark.ray)])
def test_a_remote_runner_acts_as_the_main_process_would(backend, request):
    if backend == "ray":
        request.getfixturevalue("cluster")
    results = []
    for runners in {}, {"num_env_runners": 1, "env_runner_backend": backend}:
        with team(EverythingOnTrunk).build() as algo:
            algo.train()  # The new runner is sent modules that have cached tensors.
            algo.reconfigure({"num_envs_per_env_runner": 3, **runners})
            train(algo, 4)
            results.append(algo.get_weights())
    assert_equal(*results)


def test_a_gpu_makes_the_updates_of_the_cpu(gpu):  # noqa: F811
    results = []
    for device in "cpu", gpu:
        with team(OnTrunk, num_epochs=2, device=device).build() as algo:
            report = train(algo, 4)["learners"]["b"]
            results.append(weights(algo, "b"))
    assert report["compute"].startswith(f"torch on {gpu}")
    for name, expected in results[0].items():
        assert_allclose(results[1][name], expected, atol=1e-3)


def test_two_learners_give_the_update_of_one():
    with (
        team(OnTrunk, num_epochs=2).build() as one,
        team(OnTrunk, num_epochs=2, num_learners=2).build() as two,
    ):
        train(one, 2), train(two, 2)
    for policy_id in "ab":
        for name, expected in weights(one, policy_id).items():
            assert_allclose(weights(two, policy_id)[name], expected, atol=1e-4)
