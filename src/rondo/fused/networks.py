"""The programs of policies' networks and of Q critics. They read standardised observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.envs.spaces import Space, allocate
from rondo.fused.programs import Program
from rondo.fused.tracing import Traced, Untraceable, constant, require_width
from rondo.maths.trees import Array, Tree, leaves, map_tree
from rondo.networks.actor_critic import ActorCritic, StochasticActor
from rondo.networks.deterministic import DeterministicActor, RelaxedActor
from rondo.networks.module import method_of
from rondo.networks.normalisers import NO_TRANSFORM, Standardised
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_critics import CustomCritics, QCritics
from rondo.networks.q_network import QNetwork
from rondo.networks.squashed import SquashedActor
from rondo.networks.tensors import copied_tensors

_NETWORKS = ActorCritic, StochasticActor, QNetwork, SquashedActor, DeterministicActor, RelaxedActor
PARAMETERS = "the distribution's parameters"  # An output: the policy's, with any log deviations.


def transform_of(network: Any) -> Array:
    """The argument of `standardise` for a network's inputs. It changes in place."""
    normaliser = network.obs_normaliser
    return NO_TRANSFORM if normaliser is None else normaliser.transform


def _initial_state(network: PolicyNetwork) -> Tree:
    """The module's initial state as a batch of one row, or None. It must be all zeros."""
    if (initial := network.module.initial_state()) is None:
        return None
    if any(t.requires_grad or t.any() or t.dtype != torch.float32 for t in leaves(initial)):
        raise Untraceable("its initial state is not zeros")
    return map_tree(lambda tensor: tensor.numpy()[None], initial)


def _parameters(network: PolicyNetwork, outputs: dict[str, Any]) -> Any:
    """The parameters that `PolicyNetwork.distribution` builds, before any tanh on the means."""
    policy, layout = outputs[network.policy_output], network.layout
    values, width = layout.num_values, policy.shape[1]
    if width not in network.policy_widths:
        require_width("The policy's output", width, network.policy_widths[-1])
    if not values or width > layout.width:
        return policy
    if not network.squashes_mean:
        rest = network.log_std.expand(policy.shape[0], values)
    elif isinstance(policy, Traced):
        rest = constant(0, values)
    else:
        rest = policy.new_zeros(len(policy), values)
    return torch.cat([policy, rest], 1)


def network_program(
    network: PolicyNetwork, space: Space, method: str | None, names: Sequence[str] | None = None
) -> Program:
    """Some of the outputs of a network's `forward`, or of a shortcut `method`; by default all.

    Raises:
        Untraceable: the kernels are not sure to compute the same.
    """
    if type(network) not in _NETWORKS or any(map(callable, _attributes(network))):
        raise Untraceable(f"{type(network).__name__} is not one of the built-in kinds of network")
    # A built-in module's encoders standardise for themselves.
    has_hooks = network.obs_normaliser is not None and not network.is_custom

    def function(obs: Tree, state: Tree) -> tuple[dict[str, Any], Tree]:
        call = network.module if method is None else method_of(network.module, method)
        outputs = {
            k: v
            for k, v in call(Standardised(obs) if has_hooks else obs, state).items()
            if v is not None
        }
        after = outputs.pop("state", state)
        if "distribution" in outputs:
            raise Untraceable("it gives a distribution of its own")
        if names is not None and PARAMETERS in names:
            outputs[PARAMETERS] = _parameters(network, outputs)
        return {name: outputs[name] for name in (outputs if names is None else names)}, after

    program = Program(network, function, allocate(space, 1), _initial_state(network))
    if program.shapes.get("value", ()) != ():
        raise Untraceable("its value is not one number for each row")
    return program


def _attributes(network: PolicyNetwork) -> list[Any]:
    return [value for value in vars(network).values() if value is not network.obs_normaliser]


def require_default_unroll(network: PolicyNetwork) -> None:
    """Refuse a module whose own `unroll` a program would bypass."""
    unroll: Any = method_of(network.module, "unroll")
    if network.state_size and not unroll.__module__.startswith("rondo."):
        raise Untraceable("it has an `unroll` of its own")


def critics_program(critics: Any, network: PolicyNetwork, space: Space, count: int = 2) -> Program:
    """The Q-values of the first `count` critics, for observations and then Box actions."""
    if type(critics) not in (QCritics, CustomCritics):
        raise Untraceable(f"{type(critics).__name__} is not one of the built-in kinds of critics")

    is_custom, layout = isinstance(critics, CustomCritics), network.layout

    def function(inputs: Tree, _: None) -> tuple[dict[str, Tensor], None]:
        if is_custom:
            values = [critic(*copied_tensors(inputs)) for critic in critics]
        else:
            values = critics.unscaled(*inputs)
        values = [q["q_values"] if isinstance(q, dict) else q for q in values[:count]]
        return {str(number): q.reshape(-1) for number, q in enumerate(values)}, None

    actions = np.zeros((1, layout.num_values), np.float32)
    return Program(
        critics, function, (allocate(space, 1), layout.unflatten(actions) if is_custom else actions)
    )
