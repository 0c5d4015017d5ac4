"""Users' modules: those of standard layers run by kernel, and any other stays with torch."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from gymnasium import ObservationWrapper, spaces
from torch import nn
from torch.nn import functional as F

import rondo
from rondo import ConfigError
from rondo.algorithms import A2CLearner, PPOLearner
from rondo.fused.flat_parameters import flat_weights
from rondo.fused.programs import Program, joined
from rondo.fused.tracing import Untraceable
from rondo.networks.default_modules import ActorCriticModule
from tests.algorithms.task import Task
from tests.learning.helpers import assert_resumes_exactly, report, subclass
from tests.support import learner_of

CALLS, GAIN = [], 2.0


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(6, 10), nn.Linear(10, 10, bias=False), nn.Linear(10, 1)
        self.norm, self.plain = nn.LayerNorm(10), nn.LayerNorm(10, elementwise_affine=False)
        self.gain, self.one = nn.Parameter(torch.ones(10)), nn.Parameter(torch.ones(()))
        self.notes, self.factor, self.flat = [], 3, nn.Flatten()
        self.widths = [2, 5]
        self.half_width, self.size, self.place = np.int64(5), np.float32(2), torch.device("cpu")
        self.register_buffer("shift", torch.zeros(10))
        for parameter in self.parameters():
            nn.init.normal_(parameter, 0, 0.5)


def program_of(forward):
    torch.manual_seed(0)
    module = type("Mine", (Parts,), {"forward": forward})()
    example = np.zeros((1, 6), np.float32)
    return module, Program(module, lambda x, _: ({"y": module(x)}, None), example)


def in_place(self, x):
    x = self.a(x)
    x += 1
    x *= 2
    return F.relu(self.b(x), inplace=True)


def reused(self, x):
    h = self.a(x)
    return torch.cat([h.tanh(), h, self.b(h).relu() + self.b(h.sigmoid())], dim=-1)


def gated(self, x):
    left, right = self.a(x).chunk(2, 1)
    return left.tanh() * right.sigmoid() - right


STANDARD = {
    "norm": lambda self, x: self.b(self.norm(self.a(x)).tanh()),
    "plain norm": lambda self, x: self.plain(self.a(x)) + self.norm(self.a(x)),
    "residual": lambda self, x: (h := self.a(x)) + self.b(F.relu(h)),
    "leaky": lambda self, x: F.leaky_relu(self.b(F.elu(self.a(x))), 0.2),
    "silu": lambda self, x: F.silu(self.a(x)),
    "gelu": lambda self, x: F.gelu(self.b(F.gelu(self.a(x))), approximate="tanh"),
    "bounded": lambda self, x: F.relu6(4 * self.a(x)) + F.hardtanh(self.a(x)),
    "selu": lambda self, x: F.glu(F.selu(self.a(x))),
    "prelu": lambda self, x: F.prelu(self.a(x), self.gain),
    "list": lambda self, x: torch.cat([self.a(x)[:, :width] for width in self.widths], 1),
    "dueling": lambda self, x: self.c(h := self.a(x)) + h - h.mean(1, keepdim=True),
    "broadcast": lambda self, x: (h := self.a(x)) * self.c(h),
    "numbers": lambda self, x: 1 - self.a(x / 4 + 1) * self.factor * GAIN,
    "parameters": lambda self, x: self.gain * self.a(x) * self.one - self.gain,
    "expansion": lambda self, x: torch.cat([self.a(x), self.gain.expand(x.shape[0], -1)], 1),
    "clamp": lambda self, x: self.a(x).clamp(-0.5, 1),
    "shapes": lambda self, x: self.c(self.a(x.view(-1, 2, 3).flatten(1))).squeeze(-1),
    "slices": lambda self, x: self.a(x)[:, 2:7].tanh()[..., -2] + x[:, 0],
    "squares": lambda self, x: ((h := self.a(x)) * h + h).sum(1),
    "flatten": lambda self, x: self.a(self.flat(x.clone().view(-1, 2, 3))),
    "constants": lambda self, x: self.size * self.a(x.to(self.place))[:, : self.half_width],
    "bounded parameter": lambda self, x: self.gain.clamp(max=0.2).expand_as(h := self.a(x)) * h,
    "repeated column": lambda self, x: self.b(self.c(h := self.a(x)).expand_as(h)),
    "in place": in_place,
    "reused": reused,
    "gated": gated,
}


@pytest.mark.parametrize("name", STANDARD)
def test_outputs_and_gradients_match_autograd(name):
    module, program = program_of(STANDARD[name])
    generator = np.random.default_rng(1)
    for rows in 1, 37, 1100:
        x = torch.tensor(generator.standard_normal((rows, 6), np.float32), requires_grad=True)
        done, expected = program.forward(x.detach().numpy()), module(x).reshape(rows, -1)
        np.testing.assert_allclose(done.outputs[:, 0], expected.detach(), 1e-4, 2e-5)
        by_outputs = generator.standard_normal(expected.shape, np.float32)
        by_inputs, *slopes = torch.autograd.grad(
            expected, [x, *module.parameters()], torch.tensor(by_outputs), materialize_grads=True
        )
        program.backward(done, by_outputs, gradient := np.full_like(program.weights, np.nan))
        wanted = torch.cat([slope.flatten() for slope in slopes]).numpy()
        np.testing.assert_allclose(gradient, wanted, 1e-3, 1e-4 * abs(wanted).max())
        np.testing.assert_allclose(program.backward(done, by_outputs), by_inputs, 1e-3, 1e-4)


@pytest.mark.parametrize("name", ["norm", "leaky", "silu", "gelu", "clamp", "gated", "in place"])
def test_nan_passes_through(name):
    outputs = program_of(STANDARD[name])[1].forward(np.full((1, 6), np.nan, np.float32)).outputs
    assert np.isnan(outputs).all()


def stashing(self, x):
    self.last = self.a(x)
    return self.last


def without_gradient(self, x):
    with torch.no_grad():
        h = self.a(x)
    return self.b(h)


def through_a_view(self, x):
    h = self.a(x)
    part = h[:, :2]
    part += 1
    return h


def forgiving(self, x):
    try:
        return self.a(x).softmax(1)
    except Exception:
        return self.a(x)


def noted(x):
    CALLS.append(1)
    return x


IN_DOUBT = {
    "attribute": stashing,
    "no gradient": without_gradient,
    "view": through_a_view,
    "caught error": forgiving,
    "helper with an effect": lambda self, x: self.a(noted(x)),
    "list": lambda self, x: self.notes.append(1) or self.a(x),
    "print": lambda self, x: print(end="") or self.a(x),
    "mode": lambda self, x: self.a(x) * (2 if self.training else 1),
    "buffer": lambda self, x: self.a(x) + self.shift,
    "noise": lambda self, x: self.a(x) + 1e-9 * torch.randn(10),
    "chance": lambda self, x: self.a(x) * (random.random() < 2),
    "dropout": lambda self, x: F.dropout(self.a(x), 0.5, False),
    "across rows": lambda self, x: self.a(x - x.mean(0)),
    "one row": lambda self, x: self.a(x) * (1 if x.shape[0] > 1 else 2),
    "count of rows": lambda self, x: self.a(x) / x.shape[0],
    "values": lambda self, x: self.a(x) * (1 if x.sum(1) else 2),
    "detached": lambda self, x: self.b(self.a(x).detach()),
    "weights' values": lambda self, x: self.a(x) * self.one.item(),
    "type": lambda self, x: self.a(x) * (2 if isinstance(x, torch.Tensor) else 1),
}


@pytest.mark.parametrize("name", IN_DOUBT)
def test_what_is_in_doubt_is_not_traced(name):
    with pytest.raises(Untraceable):
        program_of(IN_DOUBT[name])


CHANGES = {
    "attribute": lambda module, patch: setattr(module, "factor", 4),
    "global": lambda module, patch: patch.setitem(globals(), "GAIN", 5.0),
    "layer": lambda module, patch: setattr(module, "a", nn.Linear(6, 10)),
    "data": lambda module, patch: setattr(module.a.weight, "data", torch.zeros(10, 6)),
    "frozen": lambda module, patch: module.a.requires_grad_(False),
    "hook": lambda module, patch: module.a.register_forward_hook(lambda *_: None),
    "method": lambda module, patch: patch.setattr(type(module), "forward", gated),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_outdates_a_trace_is_seen(change, monkeypatch):
    module, program = program_of(STANDARD["numbers"])
    module.train().eval()
    module.a.weight.data.add_(1)
    assert program.watch.holds()
    CHANGES[change](module, monkeypatch)
    assert not program.watch.holds()


def test_a_change_within_a_list_is_seen():
    module, program = program_of(STANDARD["list"])
    module.widths[1] = 4
    assert not program.watch.holds()


class Parted(ObservationWrapper):
    def __init__(self, kind="discrete"):
        super().__init__(Task(kind))
        parts = {"z": spaces.Box(-9, 9, (1, 2)), "sign": spaces.MultiBinary(1)}
        self.observation_space = spaces.Dict(parts)

    def observation(self, obs):
        return {"z": 9 * obs[None, 1:], "sign": (obs[:1] > 0).astype(np.int8)}


class Encoder(nn.Module):
    output_size, temperature = 12, 1.0

    def __init__(self, observation_space, model_config):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 12), nn.LayerNorm(12), nn.ReLU(inplace=True))

    def forward(self, obs):
        joint = torch.cat([obs["z"].flatten(1), obs["sign"].float()], 1)
        return self.layers(joint) / self.temperature


class Remembering(rondo.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.encoder, self.cell = Encoder(None, None), nn.LSTMCell(12, 5)
        self.heads = nn.Linear(5, 5)

    def initial_state(self):
        return {"h": torch.zeros(5), "c": torch.zeros(5)}

    def forward(self, obs, state):
        h, c = self.cell(self.encoder(obs), (state["h"], state["c"]))
        out = self.heads(h)
        return {"logits": out[:, :4], "value": out[:, 4], "state": {"h": h, "c": c}}


def assert_trained_alike(one, other, iterations=2):
    for _ in range(iterations):
        one.train(), other.train()
    found, expected = (algo.get_weights()["default_policy"] for algo in (one, other))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 3e-5, err_msg=name)


@pytest.mark.parametrize(
    ("name", "own", "compute"),
    [
        ("PPO", {"encoder": Encoder, "normalize_observations": True}, "kernels"),
        ("PPO", {"module": Remembering, "model_config": {"max_seq_len": 3}}, "kernels"),
        ("A2C", {"encoder": Encoder, "normalize_observations": True}, "torch"),
        ("IMPALA", {"module": Remembering, "normalize_observations": True}, "torch"),
    ],
)
def test_a_users_network_trains_as_in_torch(run, name, own, compute, tmp_path):
    auto, reference = (
        run(name, env=Parted, compute=c, adam_epsilon=1e-3, **own) for c in ("auto", "torch")
    )
    for algo in auto, reference:  # So that torch draws no seeds, and both shuffle alike.
        learner_of(algo).runtime.with_training_mode.clear()
    assert_trained_alike(auto, reference)
    metrics = [report(algo.train()) for algo in (auto, reference)]
    assert [(m["compute"], m["compiled_layers"]) for m in metrics] == [
        (compute, True),
        ("torch", False),
    ]
    assert_resumes_exactly(run(name, env=Parted, **own), tmp_path)


def test_the_layers_of_a_torch_loss_do_not_run_in_torch(run, monkeypatch):
    algo = run("A2C", env=Parted, encoder=Encoder)
    algo.train()
    monkeypatch.setattr(F, "layer_norm", None)
    assert report(algo.train())["grad_norm"] > 0


def test_a_loss_may_differentiate_its_gradient(run):
    def penalty(self, batch):
        values = self.forward(batch)[1].sum()
        weights = self.network.value_encoder[0].weight
        return torch.autograd.grad(values, weights, create_graph=True)[0].square().sum()

    mine = subclass(A2CLearner, term=penalty)
    assert_trained_alike(
        *(run("A2C", learner_class=mine, compute=c, adam_epsilon=1e-3) for c in ("auto", "torch"))
    )


def test_a_parameter_that_a_loss_does_not_reach_gets_no_gradient(run):
    def loss(self, batch):
        return self.forward(batch)[0].entropy().mean(), {}

    algo = run("PPO", learner_class=subclass(PPOLearner, loss=loss), weight_decay=0.5)
    before = copy.deepcopy(learner_of(algo).network)
    assert report(algo.train())["compiled_layers"]
    after = learner_of(algo).network
    assert torch.equal(after.value_head[0].weight, before.value_head[0].weight)
    assert not torch.equal(after.policy_head[0].weight, before.policy_head[0].weight)


def test_changes_between_iterations_take_effect(run, monkeypatch):
    runs = [
        run("PPO", env=Parted, encoder=Encoder, compute=c, adam_epsilon=1e-3)
        for c in ("auto", "torch")
    ]
    learner_of(runs[1]).runtime.with_training_mode.clear()
    assert_trained_alike(*runs, iterations=1)
    monkeypatch.setattr(Encoder, "temperature", 0.1)
    assert_trained_alike(*runs, iterations=1)
    layer = learner_of(runs[0]).network.encoder.layers[0].requires_grad_(False)
    before = layer.weight.clone()
    assert report(runs[0].train())["compute"] == "torch" and torch.equal(layer.weight, before)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_a_layer_frozen_before_the_first_iteration_stays_as_it_is(run, name):
    algo = run(name, env=Parted, encoder=Encoder)
    layer = learner_of(algo).network.encoder.layers[0].requires_grad_(False)
    before = layer.weight.clone()
    assert report(algo.train())["grad_norm"] > 0 and torch.equal(layer.weight, before)


def test_a_change_within_an_iteration_takes_effect(run, monkeypatch):
    def trained(compute):
        monkeypatch.setattr(Encoder, "temperature", 1.0)
        algo = run("DQN", env=Parted, encoder=Encoder, compute=compute, adam_epsilon=1e-3)
        learner = learner_of(algo)
        learner.runtime.with_training_mode.clear()
        store = learner.feed.store

        def cooling(fragments):
            Encoder.temperature *= 0.9
            store(fragments)

        with monkeypatch.context() as patch:
            patch.setattr(learner.feed, "store", cooling)
            algo.train()
        return algo

    auto, reference = trained("auto"), trained("torch")
    assert_trained_alike(auto, reference, iterations=0)
    assert report(auto.train())["compute"] == "kernels"


def test_a_hook_for_all_modules_may_be_registered_after_the_build(run):
    runs = [run("PPO", compute=c, adam_epsilon=1e-3) for c in ("auto", "torch")]
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_trained_alike(*runs)
        assert not report(runs[0].train())["compiled_layers"]


class Rescaling(nn.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, obs, actions):
        obs *= 3
        return self.layers(torch.cat([obs, actions], 1))


def test_a_critic_that_writes_into_its_input_leaves_its_twins_alone(run):
    runs = [run("TD3", "box", critic=Rescaling, compute=c) for c in ("auto", "torch")]
    learner_of(runs[1]).runtime.with_training_mode.clear()
    found, expected = (report(algo.train()) for algo in runs)
    assert found["compute"] == "kernels"
    assert found["qf_loss"] == pytest.approx(expected["qf_loss"], rel=1e-3)


class Featured(rondo.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.encoder, self.heads = Encoder(None, None), nn.Linear(12, 5)

    def forward(self, obs, state):
        out = self.heads(features := self.encoder(obs))
        return {"logits": out[:, :4], "value": out[:, 4], "features": features}


class Signed(Featured):
    def forward(self, obs, state):
        out = self.heads(self.encoder(obs))
        return {"logits": out[:, :4], "value": out[:, 4], "sign": obs["sign"]}


def test_a_loss_may_differentiate_one_output_by_another(run):
    def penalty(self, batch):
        outputs = self.network.outputs(batch)
        slopes = torch.autograd.grad(outputs["value"].sum(), outputs["features"], create_graph=True)
        return slopes[0].square().sum()

    mine = subclass(A2CLearner, term=penalty)
    assert report(run("A2C", env=Parted, module=Featured, learner_class=mine).train())["grad_norm"]


def test_an_output_keeps_its_type(run):
    types = set()
    mine = subclass(
        A2CLearner, term=lambda s, batch: types.add(s.network.outputs(batch)["sign"].dtype) or 0
    )
    run("A2C", env=Parted, module=Signed, learner_class=mine).train()
    assert types == {torch.int8}


def test_a_pickle_holds_the_flat_weights_once():
    layers = nn.Sequential(*(nn.Linear(100, 100) for _ in range(5)))
    weights = flat_weights(layers)
    assert len(pickle.dumps(layers)) < 1.1 * weights.nbytes
    weights[:] = 2
    address = weights.ctypes.data
    del weights
    assert flat_weights(layers).ctypes.data == address and (layers[4].bias == 2).all()


class Unrolling(Remembering):
    def unroll(self, obs, state, mask):
        CALLS.append("unroll")
        return super().unroll(obs, state, mask)


class Primed(Remembering):
    def initial_state(self):
        return {"h": torch.ones(5), "c": torch.zeros(5)}


class Watched(Remembering):
    def train(self, mode=True):
        CALLS.append("train")
        return super().train(mode)


class Headed(ActorCriticModule):
    def _heads(self, features):
        CALLS.append("heads")
        return super()._heads(features)


@pytest.mark.parametrize(
    ("module", "call"), [(Unrolling, "unroll"), (Watched, "train"), (Headed, "heads")]
)
def test_an_override_is_called(run, module, call):
    algo = run("PPO", env=Task if module is Headed else Parted, module=module)
    algo.train()
    CALLS.clear()
    assert not report(algo.train())["compiled_layers"] and call in CALLS


def test_asking_for_kernels_names_the_obstacle(run):
    with pytest.raises(ConfigError, match=r"initial state is not zeros.*compute='auto'"):
        run("PPO", env=Parted, module=Primed, compute="kernels")


def test_joined_inputs_follow_the_order_of_leaves():
    tree = {"b": np.array([[[1, 2]]], np.int8), "a": np.array([0.5])}
    np.testing.assert_array_equal(joined(tree), np.float32([[0.5, 1, 2]]), strict=True)
    assert joined({name: leaf[:0] for name, leaf in tree.items()}).shape == (0, 3)
