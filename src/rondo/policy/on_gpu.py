"""A runner's policy that computes its network on a GPU."""

from typing import Any

import torch

from rondo.maths.trees import Array, Columns
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.tensors import computing_on
from rondo.networks.weights import clone, copy_tensors, tensors_of
from rondo.policy.neural import NeuralPolicy


class GpuActor:
    """A copy of a network on a GPU, which takes and gives arrays. It shares the normalisers."""

    def __init__(self, network: PolicyNetwork, device: torch.device) -> None:
        self._source, self._device = network, device
        self._network = clone(network, {id(one): one for one in network.normalisers.values()})
        self._network.to(device)

    def upload(self) -> None:
        """Take the present weights of the network that it was made from."""
        copy_tensors(tensors_of(self._network), tensors_of(self._source))

    def sample_actions(self, observed: Columns, noise: Array) -> Columns:
        """The result of the network's `sample_actions`."""
        with computing_on(self._device):
            return self._network.sample_actions(observed, noise, self._device)


class GpuPolicy(NeuralPolicy):
    """A runner's copy of a policy, with a `GpuActor` as its back end.

    Its connectors, memory and exploration noise stay on the CPU, and so does `network`, through
    which new weights arrive. It takes over the parts of `policy`, which nothing else may use.
    """

    def __init__(self, policy: NeuralPolicy, device: torch.device) -> None:
        vars(self).update(vars(policy))
        self.kernels, self._on_cpu = False, policy
        self._actor = GpuActor(policy.network, device)

    @property
    def backend(self) -> Any:
        """The `GpuActor`."""
        return self._actor

    def _arrays(self) -> list[Array]:
        return self._on_cpu._arrays()

    def load_snapshot(self, snapshot: Any) -> None:
        super().load_snapshot(snapshot)
        self._actor.upload()
