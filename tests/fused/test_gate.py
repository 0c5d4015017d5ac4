"""Whatever a user overrides is called or refused, and no kernel leaves its arrays."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn

from rondo import ConfigError, ConnectorError, RondoError
from rondo.algorithms import APPOLearner, DQNLearner, PPOLearner, SACLearner, TD3Learner
from rondo.connectors import Connector
from rondo.fused import gate
from rondo.networks import ActorCritic, DenseStack
from rondo.networks.dense import Dense
from tests.algorithms.task import Task, demonstrate
from tests.learning.helpers import report, subclass
from tests.support import learner_of

FUSED = [PPOLearner, APPOLearner, DQNLearner, SACLearner, TD3Learner]


def start(run, base, mine, **settings):
    kind = "discrete" if base is DQNLearner else "box"
    return run(base.__name__.removesuffix("Learner"), kind, learner_class=mine, **settings)


def methods_of(base):
    found = {name: inspect.getattr_static(base, name) for name in dir(base) if name[:2] != "__"}
    return {name: method for name, method in found.items() if hasattr(method, "__get__")}


class Spy:
    """An override of a method or property that notes each use of it."""

    def __init__(self, name, original, used):
        self.name, self.original, self.used = name, original, used

    def __get__(self, instance, owner):
        self.used.add(self.name)
        return self.original.__get__(instance, owner)


@pytest.mark.parametrize("base", FUSED)
def test_an_override_that_keeps_the_kernel_is_used_wherever_torch_uses_it(run, base):
    methods, used = methods_of(base), {"torch": set(), "kernels": set()}
    keeping = [
        name
        for name, method in methods.items()
        if gate.fused_loss_of(type("Mine", (base,), {name: Spy(name, method, set())}))
    ]
    assert "learning_rate" in keeping and not {"loss", "backward", "update"} & set(keeping)
    for compute, names in used.items():
        mine = type("Mine", (base,), {name: Spy(name, methods[name], names) for name in keeping})
        algo = start(run, base, mine, compute=compute)
        assert report(algo.train())["compute"] == compute
    assert used["torch"] <= used["kernels"]


@pytest.mark.parametrize("base", FUSED)
def test_a_hook_that_reads_gradients_gets_them_or_is_refused(run, base, caplog):
    norms = []

    def apply_gradients(self, loss):
        parameters = nn.ModuleList(self.runtime.trained).parameters()
        norms.append(nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None]))
        return base.apply_gradients(self, loss)

    mine = subclass(base, apply_gradients=apply_gradients)
    assert report(start(run, base, mine).train())["grad_norm"] == pytest.approx(np.mean(norms))
    if base in (SACLearner, TD3Learner):
        assert report(start(run, base, mine, compute="kernels").train())["compute"] == "torch"
        assert "learns with torch" in caplog.text
    else:
        with pytest.raises(ConfigError, match="No kernel computes"):
            start(run, base, mine, compute="kernels")


def test_a_loss_that_is_patched_in_is_called(run, monkeypatch):
    def loss(self, batch, original=PPOLearner.loss):
        return original(self, batch)[0], {"patched": 1}

    on_instance = subclass(made=lambda self: {"loss": loss.__get__(self)})
    assert "patched" in report(run("PPO", learner_class=on_instance).train())
    monkeypatch.setattr(PPOLearner, "loss", loss)
    assert "patched" in report(run("APPO").train())


class Halved(Dense):
    def forward(self, input):
        return super().forward(input) / 2


class Colder(ActorCritic):
    def distribution(self, outputs, mask=None):
        return super().distribution(100 * outputs, mask)


def replace(owner, name, value):
    return lambda network: setattr(owner(network), name, value(network))


def first(network):
    return network.encoder[0]


CHANGES = {
    "network's class": replace(lambda n: n, "__class__", lambda n: Colder),
    "layer's class": replace(first, "__class__", lambda n: Halved),
    "layer's method": replace(first, "forward", lambda n: lambda x: x.repeat(1, 6)[:, :16]),
    "hook": lambda n: first(n).register_forward_hook(lambda layer, x, y: -y),
    "pre-hook": lambda n: first(n).register_forward_pre_hook(lambda layer, x: -x[0]),
    "parametrisation": lambda n: nn.utils.parametrizations.weight_norm(first(n)),
    "no bias": replace(first, "bias", lambda n: None),
    "bare layer": replace(lambda n: n, "policy_head", lambda n: Dense(16, 4, "linear", None)),
    "nested stack": lambda n: n.encoder.append(DenseStack(16, [16], "tanh")),
    "repeated layer": lambda n: n.encoder.extend([Dense(16, 16, "tanh", None)] * 2),
    "tied weights": replace(lambda n: n.value_encoder[0], "weight", lambda n: first(n).weight),
}
TRACEABLE = (
    "layer's class",
    "no bias",
    "bare layer",
    "nested stack",
    "repeated layer",
    "tied weights",
)


def building(change):
    def build_network(cls, *arguments):
        change(network := ActorCritic(*arguments))
        return network

    return subclass(build_network=classmethod(build_network))


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_network_trains_as_in_torch_or_is_refused(run, change):
    mine = building(CHANGES[change])
    auto, reference = (run("PPO", learner_class=mine, compute=c) for c in ("auto", "torch"))
    auto.train(), reference.train()
    found, expected = (algo.get_weights()["default_policy"] for algo in (auto, reference))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5)
    if change in TRACEABLE:
        assert learner_of(auto).fused
    else:
        with pytest.raises(ConfigError, match="compute='auto'"):
            run("PPO", learner_class=mine, compute="kernels")


@pytest.mark.parametrize(
    ("base", "part"),
    [
        (PPOLearner, lambda learner: learner.network.value_head[-1]),
        (DQNLearner, lambda learner: learner.target.policy_head[-1]),
        (SACLearner, lambda learner: learner.critics.heads[0][0]),
        (TD3Learner, lambda learner: learner.target_actor.encoder),
    ],
)
def test_a_hook_that_a_learner_puts_on_any_network_is_called(run, base, part):
    calls = []

    def made(self):
        return {"handle": part(self).register_forward_hook(lambda *_: calls.append(1))}

    assert report(start(run, base, subclass(base, made)).train())["compute"] == "torch" and calls


def test_a_frozen_layer_and_a_gradient_hook_are_honoured(run):
    for hold in lambda p: p.requires_grad_(False), lambda p: p.register_hook(torch.zeros_like):
        algo = run("PPO", learner_class=building(lambda n, hold=hold: hold(first(n).weight)))
        before = first(learner_of(algo).network).weight.clone()
        algo.train()
        assert torch.equal(first(learner_of(algo).network).weight, before)


@pytest.mark.parametrize(
    ("name", "sizes"), [("policy_head", (16, 2)), ("policy_head", (99, 4)), ("encoder", (99, 16))]
)
def test_layers_of_the_wrong_size_reach_no_kernel(run, name, sizes):
    stack = DenseStack(sizes[0], sizes[1:], "linear")
    with pytest.raises(ConfigError, match="numbers, where the network needs"):
        run("PPO", learner_class=building(lambda network: setattr(network, name, stack))).train()


def test_a_narrow_observation_reaches_no_kernel(run):
    actor = learner_of(run("PPO")).policy.backend
    with pytest.raises(ConfigError, match="has 2 numbers, where the network needs 3"):
        actor.sample_actions({"obs": np.zeros((1, 2), np.float32)}, np.zeros((1, 4)))


class Spoil(Connector):
    def __init__(self, column, change):
        self.column, self.change = column, change

    def __call__(self, batch, context):
        return batch | {self.column: self.change(batch[self.column])}


@pytest.mark.parametrize(
    ("name", "compute", "column", "change", "message"),
    [
        ("PPO", "kernels", "actions", lambda a: a + 10**8, "an action outside"),
        ("PPO", "torch", "actions", lambda a: a - 4, "an action outside"),
        ("DQN", "kernels", "actions", lambda a: a + 4, "an action outside"),
        ("DQN", "kernels", "actions", lambda a: -1 - a, "an action outside"),
        ("SAC", "auto", "actions", lambda a: a + 0.5, "an action outside"),
        ("PPO", "kernels", "action_dist_inputs", lambda a: a[:, :1], "keep its shape"),
        ("PPO", "kernels", "action_logp", lambda a: a[:1], "keep its shape"),
        ("DQN", "kernels", "obs", lambda a: a[:, :1], "keep its shape"),
        ("DQN", "kernels", "slots", lambda a: a - 10**8, "slots"),
        ("PPO", "kernels", "slots", lambda a: a + 10**12, "slots"),
    ],
)
def test_a_connectors_bad_column_is_refused(run, name, compute, column, change, message):
    with pytest.raises(ConnectorError, match=f"Spoil.*{message}"):
        run(name, compute=compute, learner=[Spoil(column, change)]).train()


@pytest.mark.parametrize(
    ("column", "change"), [("actions", lambda a: a + 4), ("advantages", lambda a: a[:1])]
)
def test_a_kernel_checks_its_batch_whatever_made_it(run, column, change):
    algo = run("PPO", compute="kernels")
    learner = learner_of(algo)
    update = learner.update
    learner.update = lambda batch: update(batch | {column: change(batch[column])})
    with pytest.raises(ConfigError, match="batch"):
        algo.train()


@pytest.mark.parametrize("action", [4, -1, 0.5, [0, 1]])
def test_a_scripts_bad_action_is_refused(action, tmp_path):
    with pytest.raises(ConfigError, match="must act in Discrete"):
        demonstrate(tmp_path / "data", lambda obs: action)


@pytest.mark.parametrize("action", [4, -1])
def test_a_datasets_bad_action_is_refused(run, action, tmp_path):
    import h5py

    folder = demonstrate(tmp_path / "data", episodes=2, env=Task)
    with h5py.File(next((tmp_path / "data").rglob("*.hdf5")), "r+") as data:
        for episode in data.values():
            episode["actions"][1] = action
    with pytest.raises(RondoError, match="action"):
        run("BC", input_=folder).train()
