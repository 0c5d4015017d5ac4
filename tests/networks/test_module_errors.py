"""A mistake in a user's module gets an error that names it, and what was expected."""

import pytest
import torch
from numpy.testing import assert_equal
from torch import nn
from torch.distributions import Categorical, Distribution, Normal

from rondo import Algorithm, ConfigError, NumericalError
from rondo.networks import ActorModule, QModule
from tests.networks.modules import (
    Critic,
    Duck,
    Ducky,
    Plain,
    Remembering,
    Torchy,
    Windowed,
    config_of,
    edited,
    weights,
)


def changed(name, change, base=Plain):
    return edited(lambda outputs: {**outputs, name: change(outputs[name])}, base)


def without(name, base=Plain):
    return edited(lambda outputs: {k: v for k, v in outputs.items() if k != name}, base)


def duck(**attributes):
    """A module whose distribution has these attributes, each a function of the logits."""

    def edit(outputs):
        given = Duck(Categorical(logits=outputs["logits"]))
        for name, make in attributes.items():
            delattr(given, name) if make is None else setattr(given, name, make(outputs["logits"]))
        return {"distribution": given, "value": outputs["value"]}

    return edited(edit)


def distribution(make):
    return edited(lambda out: {"distribution": make(out["logits"]), "value": out["value"]})


class NoModule(nn.Linear):
    def __init__(self, *arguments):
        super().__init__(1, 1)


class NoState(Plain):
    def forward(self, obs):
        return {}


class ListState(Remembering):
    def initial_state(self):
        return [torch.zeros(8)]


class RaisingState(Remembering):
    def initial_state(self, batch_size):
        return torch.zeros(batch_size, 8)


class LayerForLogStd(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.log_std
        self.log_std = nn.Linear(8, 2)


class WrongLogStd(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.log_std = nn.Parameter(torch.zeros(5))


class Modeless(Distribution):
    def __init__(self, means):
        super().__init__(validate_args=False)
        self.sample, self.log_prob = Normal(means, 1).sample, Normal(means, 1).log_prob


AT_BUILD = [
    ("PPO", without("value"), "PPO needs the output 'value', and Edited.forward gave only"),
    ("A2C", without("logits"), "A2C needs the output 'logits' or 'distribution'"),
    ("DQN", without("q_values"), "DQN needs the output 'q_values'"),
    ("SAC", Torchy, r"SAC needs the output 'logits', and Torchy.forward gave only \['distri"),
    ("PPO", QModule, "PPO needs the output 'logits' or 'distribution', and QModule"),
    ("PPO", ActorModule, "PPO needs the output 'value', and ActorModule"),
    ("PPO", edited(lambda out: (out["logits"], out["value"])), "a dict of outputs.*not a tuple"),
    ("PPO", changed("value", lambda v: v[:, None]), r"'value' of shape \(3, 1\).*\(3,\).*Squeeze"),
    ("PPO", changed("logits", lambda x: x[:, :2]), r"'logits' of shape \(3, 2\).*shape \(3, 4\)"),
    ("DQN", changed("q_values", torch.Tensor.double), "'q_values' as torch.float64.*float32"),
    ("PPO", changed("logits", lambda x: x.detach().numpy()), "'logits' as a ndarray.*tensor"),
    ("PPO", without("state", Remembering), r"Edited.forward gave no 'state'.*\(3, 8\)"),
    ("PPO", changed("state", lambda s: s["window"], Windowed), r"'state' of shape .*steps: \(3,\)"),
    ("PPO", edited(lambda out: {**out, "state": out["value"]}), r"must define initial_state\(\)"),
    ("PPO", ListState, r"ListState.initial_state\(\) must give a tensor or a dict"),
    ("PPO", RaisingState, r"RaisingState.initial_state\(\) raised TypeError"),
    ("PPO", NoModule, "NoModule must be a subclass of rondo.Module"),
    ("PPO", nn.Linear(1, 1), "module is an instance of Linear. Give the class"),
    ("PPO", NoState, "NoState.forward raised TypeError"),
    ("PPO", edited(lambda out: 1 / 0), r"raised ZeroDivisionError.*test_module_errors.py:\d+"),
    ("PPO", duck(mode=None), "The distribution of Edited has no `mode`"),
    ("PPO", duck(mode=lambda x: x.argmax(1) + 4), r"outside Discrete\(4\): option \d"),
    ("PPO", duck(mode=lambda x: x), r"actions of Discrete\(4\).*mode gave the shapes \(3, 4\)"),
    ("PPO", duck(log_prob=lambda x: lambda a: x), r"shape \(3, 4\) for log_prob.*each row"),
    ("PPO", duck(entropy=lambda x: lambda: x), r"shape \(3, 4\) for entropy.*each row"),
    ("PPO", distribution(lambda logits: logits), "a tensor as its 'distribution'.*'logits'"),
]


@pytest.mark.parametrize(("algorithm", "module", "message"), AT_BUILD, ids=lambda _: "")
def test_it_is_refused_when_built(algorithm, module, message):
    with pytest.raises(ConfigError, match=message):
        config_of(algorithm, module).build()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (LayerForLogStd, r"'logits' of shape \(3, 2\).*\(3, 4\).*log_std"),
        (WrongLogStd, r"WrongLogStd.log_std has shape \(5,\).*\(2,\)"),
        (distribution(Modeless), "The distribution of Edited has no `mode`"),
    ],
)
def test_a_mistake_with_box_actions_is_refused_when_built(module, message):
    with pytest.raises(ConfigError, match=message):
        config_of("PPO", module, kind="box").build()


def nan(tensor):
    return tensor * torch.nan


def going_wrong(name, base=Plain):
    """A class that gives NaN in one output, once `wrong` has an entry."""
    module = changed(name, lambda x: nan(x) if module.wrong else x, base)
    module.wrong = []
    return module


@pytest.mark.parametrize(
    ("algorithm", "name", "base"),
    [
        ("PPO", "logits", Plain),
        ("PPO", "value", Plain),
        ("PPO", "state", Remembering),
        ("DQN", "q_values", Plain),
    ],
)
def test_a_nan_is_named_and_changes_no_weight(algorithm, name, base):
    module = going_wrong(name, base)
    with config_of(algorithm, module).build() as algo:
        before = weights(algo)
        module.wrong.append(True)
        with pytest.raises(NumericalError, match=f"Edited.* gave nan in its '{name}'.*finite"):
            algo.train()
        assert_equal(weights(algo), before)


def test_a_nan_that_only_the_loss_meets_is_named():
    class WrongInTraining(Plain):
        def forward(self, obs, state):
            outputs = super().forward(obs, state)
            return {**outputs, "value": nan(outputs["value"])} if self.training else outputs

    with (
        config_of("PPO", WrongInTraining).build() as algo,
        pytest.raises(NumericalError, match=r"WrongInTraining.* gave nan in its 'value'"),
    ):
        algo.train()


@pytest.mark.parametrize(
    ("module", "kind", "error", "message"),
    [
        (Ducky, "masked", ConfigError, "Ducky chose an action that the action mask forbids"),
        (
            duck(sample=lambda x: lambda: x.argmax(1) - 9 * (len(x) == 2)),
            None,
            ConfigError,
            r"Edited gave an action outside Discrete\(4\): option -",
        ),
        (
            distribution(lambda x: Normal(nan(x), 1, validate_args=False)),
            "box",
            NumericalError,
            "Edited gave nan in its action",
        ),
    ],
)
def test_a_bad_action_never_reaches_the_env(module, kind, error, message):
    with config_of("PPO", module, kind=kind).build() as algo, pytest.raises(error, match=message):
        algo.train()


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda q: q.expand(-1, 2), ConfigError, r"Wrong.forward\(obs, actions\) gave 'q_values'"),
        (lambda q: None, ConfigError, r"Wrong.forward\(obs, actions\) gave no 'q_values'"),
        (lambda q: {"value": q}, ConfigError, "gave no 'q_values'"),
        (nan, NumericalError, "Wrong.* gave nan in its 'q_values'"),
    ],
)
def test_a_mistake_in_a_critic_is_named(edit, error, message):
    class Wrong(Critic):
        def forward(self, obs, actions):
            return edit(super().forward(obs, actions))

    config = config_of("SAC", None, kind="box", critic=Wrong)
    with pytest.raises(error, match=message), config.build() as algo:
        algo.train()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_config": {"widht": 5}}, "Plain does not read 'model_config.widht'"),
        ({"model_config": {"use_lstm": True}}, "Plain has no memory"),
        ({"encoder": nn.Linear}, "takes no encoder"),
    ],
)
def test_a_setting_that_a_module_cannot_honour_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        config_of("PPO", Plain, **settings).build()


def test_a_built_in_key_that_it_passes_over_gets_a_warning(caplog, tmp_path):
    with config_of("DQN", Plain).build() as algo:
        Algorithm.from_checkpoint(algo.save(tmp_path)).stop()
    assert not caplog.text
    config_of("PPO", Plain, model_config={"fcnet_hiddens": [4]}).build().stop()
    assert "model_config.fcnet_hiddens has no effect: Plain does not read it" in caplog.text
