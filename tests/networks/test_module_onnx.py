"""Exporting users' modules to ONNX."""

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError
from rondo.connectors import DropEntries
from tests.interop.test_onnx import compare, exported
from tests.networks.modules import Windowed, config_of, edited
from tests.networks.test_module_distributions import Tour, Tourist

onnxruntime = pytest.importorskip("onnxruntime")


def test_a_distribution_with_a_mask_and_a_dict_of_memory(tmp_path):
    with config_of("PPO", Windowed, kind="masked").build() as algo:
        compare(*exported(algo, tmp_path), mask_size=4)


class ToldTour(Tour):
    observation_space = spaces.Dict(
        visited=Tour.observation_space, notes=spaces.Dict(mission=spaces.Text(5))
    )

    def observe(self):
        return {"visited": super().observe(), "notes": {"mission": "go"}}


class ToldTourist(Tourist):
    def forward(self, obs, state):
        return super().forward(obs["visited"], state)


def test_dropped_text_is_no_input_and_a_module_may_raise_on_some_of_its_space(tmp_path):
    drop = [DropEntries("notes.mission")]
    with config_of("PPO", ToldTourist, ToldTour, env_to_module=drop).build() as algo:
        _, session = exported(algo, tmp_path)
    assert [entry.name for entry in session.get_inputs()] == ["obs.visited"]
    (actions,) = session.run(None, {"obs.visited": 1 - np.eye(3, dtype=np.int8)})
    assert actions.tolist() == [0, 1, 2]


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
