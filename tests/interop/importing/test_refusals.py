"""What cannot be imported exactly is named, and nothing is written."""

import shutil

import numpy as np
import pytest
from gymnasium import spaces

from rondo.errors import RondoError
from rondo.interop.importing import import_rllib
from rondo.interop.importing.pickles import Stub
from tests.interop.importing.helpers import (
    AFTER,
    BEFORE,
    CONSTRUCTOR,
    FILTER,
    FIXTURES,
    MODULE,
    MODULES,
    WEIGHTS,
    arguments,
    copy_of,
    editing,
    stub_of,
)

PENDULUM = "ppo-pendulum-meanstd"
# How cloudpickle stores a class that a script defined.
OWN_CLASS = Stub("ray.cloudpickle", "_make_skeleton_class", (Stub("abc", "ABCMeta"), "Mine", ()))
STACKING = Stub("ray.rllib.connectors.common.frame_stacking", "FrameStacking")


def refusal(source, tmp_path, **options):
    with pytest.raises(RondoError) as raised:
        import_rllib(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("dqn-cartpole", "use_lstm", True),
        (PENDULUM, "fcnet_use_layernorm", True),
        (PENDULUM, "fcnet_activation", "LeakyReLU"),
        (PENDULUM, "head_fcnet_activation", Stub("my_code", "Tanh")),
        (PENDULUM, "log_std_clip_param", 2.0),
        ("dqn-cartpole", "num_atoms", 51),
        ("dqn-cartpole", "noisy", True),
    ],
)
def test_a_model_setting_is_named(tmp_path, name, key, value):
    source = copy_of(name, tmp_path)
    with editing(source / MODULE) as saved:
        arguments(saved)["model_config"][key] = value
    message = refusal(source, tmp_path)
    assert key in message and "'default_policy'" in message and "Train it again" in message


def set_config(**values):
    return lambda saved: saved["ctor_args_and_kwargs"][0][0].update(values)


def set_argument(**values):
    return lambda saved: arguments(saved).update(values)


def set_class(kind):
    return lambda saved: saved.update({"class": kind})


def add_connector(kind, position=0):
    return lambda saved: arguments(saved)["connectors"].insert(position, (kind, (), {}))


def observing(space):
    def edit(saved):
        (_, actions), kwargs = saved["ctor_args_and_kwargs"]
        saved["ctor_args_and_kwargs"] = (stub_of(space), actions), kwargs

    return edit


def forget_observations(state):
    state[None]["running_stats"][0]["num_pushes"] = 0


@pytest.mark.parametrize(
    ("file", "edit", "named"),
    [
        (CONSTRUCTOR, set_class(Stub("ray.rllib.algorithms.sac.sac", "SAC")), "algorithm SAC"),
        (CONSTRUCTOR, set_config(enable_rl_module_and_learner=False), "old API stack"),
        (CONSTRUCTOR, set_config(env_runner_cls=OWN_CLASS), "env_runner_cls Mine"),
        (MODULE, set_class(OWN_CLASS), "custom RLModule Mine"),
        (MODULE, set_class(Stub("my_code", "DefaultPPOTorchRLModule")), "custom RLModule"),
        (MODULE, set_argument(catalog_class=OWN_CLASS), "custom Catalog Mine"),
        (MODULE, set_argument(observation_space=stub_of(spaces.Box(0, 1, (9, 9, 3)))), "CNN"),
        (MODULE, set_argument(action_space=stub_of(spaces.Discrete(2, start=1))), "start is not"),
        (MODULE, set_argument(action_space=stub_of(spaces.MultiBinary(2))), "MultiBinary"),
        (WEIGHTS, lambda state: state.update({"pi.gate": stub_of(np.ones(2))}), "'pi.gate'"),
        (BEFORE, add_connector(STACKING), "env_to_module pipeline has the connector FrameStacking"),
        (BEFORE, add_connector(Stub("my_code", "MeanStdFilter")), "only its own MeanStdFilter"),
        (BEFORE, add_connector(Stub("ray.rllib.connectors", "FlattenObservations"), 3), "after"),
        (BEFORE, observing(spaces.Box(0, 9, (3,), np.int64)), "RLlib rounds"),
        (BEFORE, observing(spaces.Text(3)), "Text"),
        (BEFORE, observing(spaces.Dict(action_mask=spaces.Box(0, 1, (3,)))), "action_mask"),
        (AFTER, add_connector(OWN_CLASS, 4), "module_to_env pipeline has the connector Mine"),
        (FILTER, forget_observations, "fewer than two observations"),
    ],
)
def test_an_unsupported_part_is_named(tmp_path, file, edit, named):
    source = copy_of(PENDULUM, tmp_path)
    with editing(source / file) as saved:
        edit(saved)
    assert named in refusal(source, tmp_path)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("algorithm_state.msgpack", "use_msgpack=False"),
        ("policies/default_policy/policy_state.pkl", "old API stack"),
        ("checkpoint-12", "old API stack"),
        ("checkpoint_000003/rllib_checkpoint.json", "checkpoint_000003"),
        ("rondo-checkpoint.json", "Policy.from_checkpoint"),
        ("notes.txt", "no RLlib checkpoint"),
    ],
)
def test_another_layout_is_named(tmp_path, file, named):
    path = tmp_path / "source" / file
    path.parent.mkdir(parents=True)
    path.touch()
    assert named in refusal(tmp_path / "source", tmp_path)


def test_an_lstm_of_another_shape_is_not_imported(tmp_path):
    source = copy_of("toy-lstm", tmp_path)
    with editing(source / WEIGHTS) as state:
        state["encoder.actor_encoder.lstm.weight_ih_l1"] = stub_of(np.ones((16, 4), np.float32))
    assert "weight_ih_l1" in refusal(source, tmp_path)
    with editing(source / WEIGHTS) as state:
        state["encoder.critic_encoder.lstm.weight_ih_l0"] = stub_of(np.ones((16, 9), np.float32))
    assert "weight_ih_l0 is float32(16, 9)" in refusal(source, tmp_path)


def test_a_wrong_path_is_explained(tmp_path):
    assert "does not exist" in refusal(tmp_path / "nowhere", tmp_path)
    assert "is a file" in refusal(FIXTURES / PENDULUM / CONSTRUCTOR, tmp_path)
    assert "lacks its filter" in refusal((FIXTURES / PENDULUM / MODULE).parent, tmp_path)


def test_the_other_policies_can_be_taken_without_an_unsupported_one(tmp_path):
    source = copy_of("toy-teams", tmp_path)
    with editing(source / MODULES / "defend" / CONSTRUCTOR) as saved:
        saved["class"] = OWN_CLASS
    message = refusal(source, tmp_path)
    assert "'defend'" in message and "['attack', 'scouts'], give --policy" in message
    assert list(import_rllib(source, tmp_path / "out", policies=["scouts"])) == ["scouts"]


def test_a_missing_policy_is_noticed(tmp_path):
    source = copy_of("toy-teams", tmp_path)
    shutil.rmtree(source / MODULES / "defend")
    assert "defend" in refusal(source, tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"policies": ["atack"]}, "Did you mean 'attack'"),
        ({"policies": []}, "one or more"),
        ({"agents": ["red"]}, "must be a dict"),
        ({"agents": {"attack": ["reed"]}}, "Did you mean 'red'"),
        ({"agents": {"attack": ["scout_0"]}}, "cannot have played 'scout_0'"),
    ],
)
def test_a_wrong_argument_is_explained(tmp_path, options, named):
    assert named in refusal(FIXTURES / "toy-teams", tmp_path, **options)


def test_action_bounds_are_not_guessed(tmp_path):
    source = copy_of("toy-teams", tmp_path)
    with editing(source / BEFORE) as saved:
        saved["ctor_args_and_kwargs"][0][1].state["spaces"]["blue"] = stub_of(
            spaces.Box(0, 1, (2,))
        )
    assert "--agents attack=AGENT" in refusal(source, tmp_path)
    told = import_rllib(source, tmp_path / "out", agents={"attack": "red", "defend": "blue"})
    assert told["defend"].action_space == spaces.Box(0, 1, (2,)) != told["attack"].action_space


@pytest.mark.parametrize("kind", ["file", "folder", "checkpoint"])
def test_an_existing_out_loses_nothing(tmp_path, kind):
    out = tmp_path / "out"
    if kind == "checkpoint":
        out.mkdir()  # An empty folder is as good as none.
        import_rllib(FIXTURES / "dqn-cartpole", out)
    else:
        precious = out if kind == "file" else out / ".notes"
        precious.parent.mkdir(exist_ok=True)
        precious.write_text("mine")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(RondoError, match="already exists"):
        import_rllib(FIXTURES / PENDULUM, out)
    assert contents() == before
