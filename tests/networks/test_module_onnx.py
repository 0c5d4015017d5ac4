"""Exporting users' modules to ONNX."""

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError
from rondo.connectors import DropEntries
from tests.interop.test_onnx import compare, exported
from tests.networks.modules import Windowed, config_of, edited
from tests.networks.test_module_distributions import Tour, Tourist
from tests.toy_envs import AnySpaces

onnxruntime = pytest.importorskip("onnxruntime")


def test_a_distribution_with_a_mask_and_a_dict_of_memory(tmp_path):
    with config_of("PPO", Windowed, kind="masked").build() as algo:
        compare(*exported(algo, tmp_path), mask_size=4)


def test_a_module_that_raises_on_some_of_its_space(tmp_path):
    with config_of("PPO", Tourist, Tour).build() as algo:
        _, session = exported(algo, tmp_path)
    assert session.run(None, {"obs": 1 - np.eye(3, dtype=np.int8)})[0].tolist() == [0, 1, 2]


def test_dropped_text_is_no_input(tmp_path):
    space = spaces.Dict(x=spaces.Box(-1, 1, (3,)), notes=spaces.Dict(mission=spaces.Text(5)))
    settings = {"env_to_module": [DropEntries("notes.mission")]}
    with config_of("PPO", None, lambda: AnySpaces(space), **settings).build() as algo:
        policy, session = exported(algo, tmp_path)
    assert [entry.name for entry in session.get_inputs()] == ["obs.x"]
    rows = np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32)
    expected = [policy.act({"x": row, "notes": {"mission": "go"}}) for row in rows]
    assert session.run(None, {"obs.x": rows})[0].tolist() == expected


def test_what_torch_cannot_export_is_named_and_nothing_is_written(tmp_path):
    module = edited(
        lambda out: out if out["value"].sum() > 0 else {**out, "logits": -out["logits"]}
    )
    with (
        config_of("PPO", module).build() as algo,
        pytest.raises(ConfigError, match="torch cannot export this network, made with Edited"),
    ):
        algo.get_policy().export_onnx(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
