"""Learners on a GPU: on a real one where there is one, and always on a stand-in."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from rondo import Algorithm, ConfigError, Policy
from rondo.registry import ALGORITHMS
from tests.algorithms.task import OFFLINE, demonstrate, tiny
from tests.distributed.helpers import assert_close
from tests.distributed.pretend_gpu import PretendGPU
from tests.support import train

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="there is no MPS GPU")


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: None)
    monkeypatch.setattr(torch.mps, "manual_seed", lambda seed: None)
    return PretendGPU()


@pytest.fixture(
    params=[
        "pretend",
        pytest.param("cuda", marks=needs_cuda),
        pytest.param("mps", marks=needs_mps),
    ]
)
def gpu(request):
    if request.param != "pretend":
        yield request.param
        return
    with request.getfixturevalue("pretend") as mode:
        yield "mps"
    assert mode.operations > 50


class Normalised(nn.Sequential):
    output_size = 4

    def __init__(self, observation_space, model_config):
        super().__init__(nn.BatchNorm1d(3), nn.Linear(3, 4))


CASES = {
    **{name: (name, "box" if name in ("TD3", "TQC") else "masked", {}) for name in ALGORITHMS},
    **{f"{name} on a Box": (name, "box", {}) for name in ("PPO", "SAC", "MADDPG")},
    "LSTM": ("PPO", "masked", {"model_config": {"use_lstm": True, "max_seq_len": 3}}),
    "SAC with memory": ("SAC", "box", {"model_config": {"use_gru": True, "max_seq_len": 3}}),
    "Rainbow": ("DQN", "masked", {"num_atoms": 5, "noisy": True}),
    "buffers": ("DQN", "masked", {"encoder": Normalised, "tau": 0.5}),
    "priorities": ("DQN", "masked", {"replay_buffer_config": {"type": "prioritized"}}),
}
del CASES["A3C"]


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_makes_the_updates_of_the_cpu(case, gpu, tmp_path):
    name, kind, own = CASES[case]
    data = {"input_": demonstrate(tmp_path / "data", kind=kind)} if name in OFFLINE else {}
    config = tiny(name, kind=kind, lr=0.01, adam_epsilon=1e-3, **own, **data)
    with config.build() as on_cpu, config.learners(device=gpu).build() as on_gpu:
        start = on_gpu.get_weights()
        assert train(on_gpu, 2)["learners"]["default_policy"]["compute"] == f"torch on {gpu}"
        train(on_cpu, 2)
        assert_close(on_gpu.get_weights(), on_cpu.get_weights(), 1e-3)
        with pytest.raises(AssertionError):
            assert_close(on_gpu.get_weights(), start, 1e-3)


def test_a_run_moves_between_devices(gpu, tmp_path):
    config = tiny("SAC", kind="box", lr=0.01, adam_epsilon=1e-3)
    with config.build() as reference, config.learners(device=gpu).build() as moving:
        train(reference, 4)
        moving.train()
        path = moving.save(tmp_path / "from the gpu")
        with Algorithm.from_checkpoint(path, {"device": "cpu"}, trusted=True) as on_cpu:
            on_cpu.train()
            moving.restore(on_cpu.save(tmp_path / "from the cpu"))
        moving.train()
        moving.reconfigure({"device": "cpu"})
        assert moving.train()["learners"]["default_policy"]["compute"] in ("kernels", "torch")
        assert_close(moving.get_weights(), reference.get_weights(), 1e-3)


def test_a_checkpoint_of_a_gpu_opens_where_there_is_none(pretend, monkeypatch, tmp_path):
    with pretend, tiny("PPO", device="mps").build() as algo:
        algo.train()
        path = algo.save(tmp_path / "saved")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert Policy.from_checkpoint(path).act(np.zeros(3)) in range(4)
    with Algorithm.from_checkpoint(path, trusted=True) as algo:
        assert algo.train()["changes"] == {"device": ["mps", "auto"]}
    with pytest.raises(ConfigError, match=r"'mps' is not available.*device='auto'"):
        Algorithm.from_checkpoint(path, {"device": "mps"}, trusted=True)


LARGE = {
    "model_config": {"fcnet_hiddens": [1024, 1024]},
    "train_batch_size": 256,
    "minibatch_size": 256,
}


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        ({}, "cpu"),
        (LARGE, "mps"),
        (LARGE | {"minibatch_size": 16}, "cpu"),
        (LARGE | {"compute": "kernels"}, "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_large_updates(pretend, settings, device):
    with pretend if device == "mps" else nullcontext(), tiny("PPO", **settings).build() as algo:
        compute = algo.train()["learners"]["default_policy"]["compute"]
    assert compute == ("kernels" if device == "cpu" else "torch on mps")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("PPO", {"device": "gpu"}, "'cuda:N'"),
        ("PPO", {"device": "cuda:7"}, "not available"),
        ("PPO", {"device": "mps", "compute": "kernels"}, "Kernels run on the CPU"),
        ("A3C", {"device": "mps"}, "use IMPALA"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(pretend, name, settings, message):
    with pytest.raises(ConfigError, match=message):
        tiny(name, **settings).build()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two CUDA GPUs")
def test_two_gpus_make_the_update_of_one():
    config = tiny("PPO", device="cuda", lr=0.01, adam_epsilon=1e-3)
    with config.build() as alone, config.learners(num_learners=2).build() as together:
        for algo in alone, together:
            train(algo, 2)
        assert_close(together.get_weights(), alone.get_weights(), 1e-3)
