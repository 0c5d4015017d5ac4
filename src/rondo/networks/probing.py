"""Trying a user's module when it is built, so that a mistake shows before any training."""

from typing import Any

import torch
from torch import Tensor

from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import map_tree
from rondo.networks.custom_distributions import CustomDistribution
from rondo.networks.module import Module, Outputs, method_of
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.user_code import blaming, example_observations

_ROWS = 3


@torch.no_grad()
def example_outputs(
    network: PolicyNetwork, observations: Space, method: str | None = None
) -> Outputs:
    """The module's outputs for a few made-up observations at the start of an episode."""
    batch = {"obs": example_observations(observations, _ROWS)}
    if network.state_size:
        batch["state_in"] = torch.zeros(_ROWS, network.state_size)
    return network.outputs(batch, method)


def require_output(network: PolicyNetwork, outputs: Outputs, algorithm: str, *names: str) -> None:
    """Refuse a module that gives none of `names`."""
    if all(outputs.get(name) is None for name in names):
        raise ConfigError(
            f"{algorithm} needs the output {' or '.join(map(repr, names))}, and "
            f"{type(network.module).__name__}.forward gave only {list(outputs)}."
        )


@torch.no_grad()
def probe(network: PolicyNetwork, observations: Space, algorithm: str) -> None:
    """Refuse a module that cannot act, or whose `unroll` disagrees with its `forward`."""
    name = type(network.module).__name__
    wanted = [network.policy_output, *["distribution"] * network.takes_distribution]
    for method in None, "forward_policy":
        outputs = example_outputs(network, observations, method)
        require_output(network, outputs, algorithm, *wanted)
    distribution = network.distribution(network.policy_of(outputs))
    if isinstance(distribution, CustomDistribution):
        for needed in "sample", "log_prob", "mode":
            if not hasattr(type(distribution.given), needed) and not hasattr(
                distribution.given, needed
            ):
                raise ConfigError(
                    f"The distribution of {name} has no `{needed}`. It needs sample(), "
                    "log_prob(actions) and mode."
                )
        with blaming(f"The distribution of {name}"):
            for actions in distribution.sample(), distribution.mode:
                if len(actions) != _ROWS:
                    raise ConfigError(
                        f"The distribution of {name} gave {len(actions)} actions for {_ROWS} rows."
                    )
                if (fault := network.layout.find_fault(actions.numpy())) is not None:
                    raise ConfigError(f"The distribution of {name} gave {fault}.")
                distribution.log_prob(actions)
    if network.state_size:
        _compare_unroll(network, observations)


def _compare_unroll(network: PolicyNetwork, observations: Space) -> None:
    module, lengths = network.module, torch.tensor([3, 1, 2])
    if getattr(method_of(module, "unroll"), "__func__", None) is Module.unroll:
        return
    mask, state = torch.arange(3) < lengths[:, None], torch.zeros(3, network.state_size)
    obs = example_observations(observations, 3, 3)
    found = network.outputs({"obs": obs, "state_in": state, "seq_lens": lengths, "loss_mask": mask})
    expected = Module.unroll(module, obs, network.state_layout.unpack(state, module), mask)
    for name, wanted in expected.items():
        given: Any = found.get(name)
        if given is not None and not isinstance(wanted, Tensor):
            actions = map_tree(torch.clone, wanted.mode)
            pair = [network.distribution(one) for one in (given, wanted)]
            given, wanted = (one.log_prob(network.layout.to_matrix(actions)) for one in pair)
        if given is None or not torch.allclose(given, wanted, 1e-3, 1e-4, equal_nan=True):
            raise ConfigError(
                f"{type(module).__name__}.unroll does not give the {name!r} that forward gives "
                "step by step. It must return a row for each true entry of its mask, in the "
                "order of tensor[mask]."
            )
