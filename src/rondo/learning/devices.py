"""Which device a learner computes on, and which policies act there."""

import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from rondo.config.settings import Settings
from rondo.envs.spaces import allocate
from rondo.errors import ConfigError
from rondo.networks.tensors import to_tensors
from rondo.policy.neural import NeuralPolicy

CPU = torch.device("cpu")
_GPUS = "cuda", "mps"
# Launching an update's GPU operations and copying its data take some milliseconds. A CPU needs
# about ten for an update whose forward pass has this many operations.
_MIN_GPU_FLOPS = 3e8


def is_present(name: str) -> bool:
    """Whether this machine and this build of torch have the named device."""
    kind, _, index = name.partition(":")
    if kind == "cuda":
        return torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()
    return kind != "mps" or torch.backends.mps.is_available()


def choose_device(settings: Settings, policies: Collection[NeuralPolicy]) -> torch.device:
    """The device that the setting `device` stands for, for a learner of these policies."""
    name = settings.device
    if name == "auto":
        # Users' own code may have been written for the CPU alone.
        is_plain = not settings.custom_networks() and settings.learner_class is None
        if not is_plain or settings.compute == "kernels" or settings.num_learners > 1:
            return CPU
        gpu = next(filter(is_present, _GPUS), None) if _may_take_a_gpu() else None
        if gpu and settings.rows_per_update * max(map(_flops, policies)) > _MIN_GPU_FLOPS:
            return torch.device(gpu)
        return CPU
    if not is_present(name):
        raise ConfigError(
            f"device={name!r} is not available to this build of torch ({torch.__version__}) on "
            "this machine. Use device='auto' or 'cpu'."
        )
    if name != "cpu" and settings.compute == "kernels":
        raise ConfigError(f"Kernels run on the CPU, not on {name!r}. Use compute='auto'.")
    return torch.device(name)


def acting_gpus(settings: Settings, devices: Mapping[str, torch.device]) -> dict[str, torch.device]:
    """Of the devices on which policies learn, those that `act_on_gpu` has them act on.

    Raises:
        ConfigError: the setting is on, and no policy learns on a GPU.
    """
    if not settings.act_on_gpu:
        return {}
    if not (gpus := {policy_id: one for policy_id, one in devices.items() if one != CPU}):
        raise ConfigError(
            f"act_on_gpu needs a learner on a GPU, and with device={settings.device!r} this run "
            "has none. Use .learners(device='cuda') or 'mps', or set act_on_gpu=False."
        )
    return gpus


def may_lack_gpu(settings: Settings) -> bool:
    """Whether settings from another machine may have counted on a GPU that this one lacks."""
    names = _GPUS if settings.device == "auto" else [settings.device]
    return not any(map(is_present, names))


def _may_take_a_gpu() -> bool:
    """False in a Ray worker that reserved no GPU, such as a Tune trial, though it can see them."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return True
    return ray.get_runtime_context().worker.mode != ray.WORKER_MODE or bool(ray.get_gpu_ids())


@torch.no_grad()
def _flops(policy: NeuralPolicy) -> int:
    """The floating-point operations of a built-in network's forward pass on one observation."""
    network, obs = policy.network, to_tensors(allocate(policy.env_to_module.output_space, 1))
    products = [
        p.numel() for m in network.modules() if isinstance(m, nn.RNNBase) for p in m.parameters()
    ]

    def count(layer: Any, inputs: object, output: torch.Tensor) -> None:
        products.append(output.numel() * layer.weight[0].numel())

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(count))
        network.step(obs, torch.zeros(1, network.state_size) if network.state_size else None)
    return 2 * sum(products)
