"""Which device a learner computes on."""

from collections.abc import Collection

import torch

from rondo.config.settings import Settings
from rondo.envs.spaces import allocate
from rondo.errors import ConfigError
from rondo.networks.flat import to_tensors
from rondo.policy.neural import NeuralPolicy

CPU = torch.device("cpu")
# Launching an update's GPU operations and copying its data take some milliseconds. A CPU needs
# about ten for an update whose forward pass has this many operations.
_WORTH_A_GPU = 3e8


def is_present(name: str) -> bool:
    kind, _, index = name.partition(":")
    if kind == "cuda":
        return torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()
    return kind != "mps" or torch.backends.mps.is_available()


def choose_device(
    settings: Settings, policies: Collection[NeuralPolicy], rows_per_update: int
) -> torch.device:
    name = settings.device
    if name == "auto":
        # Users' own code may have been written for the CPU alone.
        is_plain = settings.encoder is None and settings.learner_class is None
        if not is_plain or settings.compute == "kernels" or settings.num_learners > 1:
            return CPU
        gpu = next(filter(is_present, ("cuda", "mps")), None)
        is_worth_it = gpu and rows_per_update * max(map(_operations, policies)) > _WORTH_A_GPU
        return torch.device(gpu) if gpu and is_worth_it else CPU
    if not is_present(name):
        raise ConfigError(
            f"device={name!r} is not available to this build of torch ({torch.__version__}) on "
            "this machine. Use device='auto' or 'cpu'."
        )
    if name != "cpu" and settings.compute == "kernels":
        raise ConfigError(f"Kernels run on the CPU, not on {name!r}. Use compute='auto'.")
    return torch.device(name)


@torch.no_grad()
def _operations(policy: NeuralPolicy) -> int:
    """Of a forward pass over one observation."""
    from torch.utils.flop_counter import FlopCounterMode

    network, obs = policy.network, to_tensors(allocate(policy.env_to_module.output_space, 1))
    with FlopCounterMode(display=False) as counter:
        network.step(obs, torch.zeros(1, network.state_size) if network.state_size else None)
    return int(counter.get_total_flops())
