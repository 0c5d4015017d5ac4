"""Printing, editing, tracing and timing pipelines, and the errors that they give."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from rondo import AlgorithmConfig, ConfigError, ConnectorError
from rondo import connectors as c
from tests.connectors.helpers import Film, Tap, floats, policy_for
from tests.support import DQN, PPO, gathered
from tests.toy_envs import AnySpaces, Counter, ParallelGame, box


def names(pipeline):
    return [connector.name for connector in pipeline]


@pytest.fixture
def trained(start):
    algo = start(PPO, Counter, env_to_module=[c.MeanStdFilter(), c.FrameStacking(2)])
    algo.train()
    return algo


def test_a_pipeline_prints_and_is_indexed(trained):
    pipeline = trained.get_policy().env_to_module
    assert str(pipeline).splitlines()[:3] == [
        "env_to_module: Box((2,), float32)",
        "  0: MeanStdFilter() -> Box((2,), float32)",
        "  1: FrameStacking(2) -> Box((4,), float32)",
    ]
    assert pipeline[1] is pipeline[-2] is pipeline["FrameStacking"] is pipeline[c.FrameStacking]
    with pytest.raises(ConfigError, match="Did you mean 'FrameStacking'"):
        pipeline["FrameStack"]
    with pytest.raises(IndexError, match="none is at 3"):
        pipeline[3]


def test_edits_take_effect_in_order():
    def digit(n):
        connector = c.ObservationLambda(lambda x: 10 * x + n)
        connector.name = f"digit{n}"
        return connector

    policy = policy_for(box(1))
    pipeline = policy.env_to_module.append(digit(4)).prepend(digit(1))
    pipeline.insert_before("digit4", digit(3)).insert_after(0, digit(2))
    assert policy.trace([0])[-1]["input"] == 1234
    pipeline.remove("digit2")
    assert policy.trace([0])[-1]["input"] == 134


def test_an_edited_policy_serves_a_changed_env_and_leaves_the_run_alone(trained):
    old, new = trained.get_policy(), trained.get_policy()
    new.env_to_module.prepend(c.ObservationLambda(lambda obs: obs["pos"][:, :2], space=box(2)))
    new.module_to_env.append(c.ActionLambda(lambda a: a + 7, space=spaces.Discrete(3, start=7)))
    obs = floats(0.5, 2, 99)
    assert_equal(new.trace({"pos": obs})[-2]["input"], old.trace(obs[:2])[-1]["input"])
    assert new.actor().act({"pos": obs}) == old.actor().act(obs[:2]) + 7
    assert names(trained.get_policy().env_to_module) == names(old.env_to_module)


WIDEN = c.ObservationLambda(lambda x: np.hstack([x, x]), space=box(4))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: p.remove(c.FrameStacking), r"put out .*\(2,\).* network reads .*\(4,\)"),
        (lambda p: p.prepend(WIDEN), "MeanStdFilter, at position 1 .* holds statistics"),
        (lambda p: p.prepend(c.ImagePreprocessing()), "ImagePreprocessing, at position 0 .* image"),
        (lambda p: p.append(len), "instances of Connector"),
        (lambda p: p.append(p[0]), "already"),
    ],
)
def test_a_refused_edit_changes_nothing(trained, edit, message):
    policy = trained.get_policy()
    before = str(policy.env_to_module), policy.get_weights(), list(policy.trace([0.5, 1]))
    with pytest.raises(ConfigError, match=message):
        edit(policy.env_to_module)
    after = str(policy.env_to_module), policy.get_weights(), list(policy.trace([0.5, 1]))
    assert_equal(after, before)


def test_trace_gives_each_input_and_output_as_data_and_as_a_table():
    before = [c.ClipObservations(-1, 1), c.FrameStacking(2)]
    policy = policy_for(box(1), spaces.Box(10, 20, (1,)), env_to_module=before)
    trace = policy.trace([5])
    assert [step["place"] for step in trace] == [*["env_to_module"] * 3, "network", "module_to_env"]
    assert_equal([(s["input"], s["output"]) for s in trace[:2]], [([5], [1]), ([1], [0, 1])])
    assert trace[-1]["output"] == policy.actor().act([5])
    assert trace[-1]["output"] == pytest.approx(15 + 5 * trace[-1]["input"])
    header, _, stacking, *_ = (line.split() for line in str(trace).splitlines())
    assert header == ["place", "name", "input", "output"]
    assert stacking == ["env_to_module", "FrameStacking", "[1.]", "[0.", "1.]"]


def test_timers_name_each_connector_at_each_place(build):
    places = {place: [Tap()] for place in ("joint", "module_to_env", "learner")}
    timers = build(ParallelGame, env_to_module=[Tap(), Tap()], **places).train()["timers"]
    for key in *(f"{place}/Tap" for place in places), "env_to_module/Tap", "env_to_module/Tap_1":
        assert timers[key] > 0


def test_the_network_can_act_in_a_space_of_its_own(start):
    wanted = spaces.Box(0, 9, (1,))
    spread = c.ActionLambda(lambda a: 4.0 * a[:, None], wanted, input_space=spaces.Discrete(3))
    algo = start(DQN, lambda: AnySpaces(action_space=wanted), module_to_env=[spread])
    algo.train()
    assert {action.item() for action in gathered(algo, "actions")} == {0, 4, 8}


def test_connectors_survive_a_config_file():
    config = PPO.config("CartPole-v1", env_to_module=["MeanStdFilter", {"FrameStacking": {}}])
    config.connectors(learner=[c.ClipRewards(-2, 2)])
    with AlgorithmConfig.from_dict(config.to_dict()).build() as algo:
        assert algo.get_policy().env_to_module.output_space.shape == (16,)
        assert algo.config.learner[0].get_config() == {"low": -2, "high": 2}
        assert "ClipRewards" in algo.config.to_yaml()


class Faulty(c.Connector):
    def __init__(self, fault):
        self.fault = fault

    def __call__(self, batch, context):
        return self.fault(batch)


@pytest.mark.parametrize(
    ("place", "fault", "shapes"),
    [
        ("env_to_module", lambda x: x[:, :2], r"got float32\(2, 3\) and gave float32\(2, 2\)"),
        ("env_to_module", lambda x: x[:, :1], r"gave float32\(2, 1\), though it declared Box"),
        ("env_to_module", lambda x: x[:1], r"gave float32\(1, 3\)"),
        ("env_to_module", lambda x: x[0], r"gave float32\(3,\)"),
        ("env_to_module", lambda x: None, "gave None"),
        ("env_to_module", lambda x: x * np.nan, "NaN|nan"),
        ("env_to_module", lambda x: 1 / 0, r"float32\(2, 3\) and raised ZeroDivisionError.*\.py:"),
        ("module_to_env", lambda a: a + 3, r"got int\d+\(2,\) .* declared Discrete\(3\)"),
        ("learner", lambda b: b | {"rewards": b["rewards"][1:]}, "Column 'rewards'"),
        ("learner", lambda b: None, r"obs: float32\(\d+, 3\).* gave None"),
        ("learner", lambda b: b["nothing"], "raised KeyError"),
        ("joint", lambda obs: {"a": obs["a"]}, r"got {a: float32\(3,\), b: .* gave {a: "),
        ("joint", lambda obs: {k: x[:2] for k, x in obs.items()}, r"gave {a: float32\(2,\)"),
    ],
)
def test_a_faulty_connector_is_named_with_its_position_and_shapes(start, place, fault, shapes):
    settings = {place: [Tap(), Faulty(fault)], "num_envs_per_env_runner": 1}
    with pytest.raises(ConnectorError, match=f"Faulty, at position 1 of {place},.*({shapes})"):
        start(PPO, ParallelGame, **settings).train()


def test_fractions_are_not_cast_back_to_the_bytes_that_were_declared(start):
    with pytest.raises(ConnectorError, match=r"ObservationLambda, at position 0 .*float64.*uint8"):
        start(PPO, Film, env_to_module=[c.ObservationLambda(lambda x: x / 255)]).train()


@pytest.mark.parametrize(
    ("place", "connector", "home"),
    [
        ("learner", c.MeanStdFilter(), "env_to_module"),
        ("env_to_module", c.ClipRewards(), "learner"),
    ],
)
def test_a_built_in_at_the_wrong_place_is_pointed_to_its_own(start, place, connector, home):
    with pytest.raises(ConfigError, match=f"{connector.name}.*{home}"):
        start(PPO, Counter, **{place: [connector]})
